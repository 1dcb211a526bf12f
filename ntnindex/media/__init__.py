"""Decoding of images and video, and readers of vector and pickle files."""
