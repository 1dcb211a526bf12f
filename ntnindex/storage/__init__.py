"""A collection on disk: the catalog, segments, locks, snapshots and commits."""
