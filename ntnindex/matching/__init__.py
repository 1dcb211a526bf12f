"""Match kernels: how an image's descriptors become entries, and how two entries score."""
