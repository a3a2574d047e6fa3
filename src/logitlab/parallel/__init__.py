"""Functions mapped over blocks of rows, on threads or on a Dask cluster."""
