"""A collection's model: decoded images in, codes out. It knows nothing of image files."""
