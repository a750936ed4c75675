"""Thin Prefect tasks: load, call rulloss, store, publish."""
