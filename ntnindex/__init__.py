"""Object retrieval for FAISS: given a photo of a thing, find the images that show it."""

import lazy_loader

# The names in __init__.pyi load on first use, so that the command line starts without NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.3.0.dev0"
