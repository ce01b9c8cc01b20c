"""Places that run opaque batches: the caller, local processes, a Dask cluster."""
