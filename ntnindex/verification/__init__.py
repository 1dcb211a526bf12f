"""Geometric verification: fit a homography from the query to each image of a shortlist."""
