"""Searching a snapshot: encode the query, rank, verify, expand, and build the hits."""
