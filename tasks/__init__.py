"""How the engine's work is done: its steps as Prefect tasks, and its packs on Dask's workers."""
