"""The exception hierarchy."""


class Error(Exception):
    """Base class of every error that ntnindex raises deliberately. The message names the cause."""


class InputError(Error, ValueError):
    """An invalid argument, array, source or output path."""


class ImageError(InputError):
    """A file or array that cannot be decoded as an image."""


class RecipeError(InputError):
    """An invalid factory string or preset name."""


class NotTrainedError(Error, RuntimeError):
    """An index was used before `train`."""


class MismatchError(InputError):
    """Codes, descriptors or indexes that belong to different models."""


class StoreError(Error, OSError):
    """An index that is missing, already exists, or cannot be read or written."""


class CorruptError(StoreError):
    """A stored file that is damaged or missing. The message names it."""


class BusyError(StoreError):
    """Another writer holds the collection's lock."""


class ClusterError(Error):
    """A Dask cluster that is unreachable or cannot run a task."""


class MissingExtraError(Error, ImportError):
    """An optional dependency that is not installed. The message has the install command."""


class MissingExtractorError(Error):
    """A collection's custom extractor that is not registered. The message has the call to make."""
