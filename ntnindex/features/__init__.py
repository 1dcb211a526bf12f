"""Local descriptors: the `Features` container, the extractors, and PCA."""
