"""Building and searching on a Dask cluster (the `dask` extra)."""
