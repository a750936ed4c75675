"""Bytes in and out: downloads, readers, Parquet tables and the DuckDB catalog."""
