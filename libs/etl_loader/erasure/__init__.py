"""Finds erased values: in records, rejects and stored rows."""
