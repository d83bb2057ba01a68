"""Parquet files as input."""
