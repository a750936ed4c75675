"""The one pipeline behind the flows and the Python API. It knows nothing of Prefect or Dask, and prints nothing."""
