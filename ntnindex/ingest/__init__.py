"""Changing a collection: plan the changes, encode the images, and commit."""
