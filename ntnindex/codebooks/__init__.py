"""Visual vocabularies: k-means and EM training, and nearest-word search."""
