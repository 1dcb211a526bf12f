"""Ground truth, ranking metrics and benchmark protocols."""
