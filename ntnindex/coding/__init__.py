"""Coders, which map descriptors to weights on words: VQ, GMM, LLC and the kernel codebook."""
