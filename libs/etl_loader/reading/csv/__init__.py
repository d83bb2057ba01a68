"""CSV and TSV. `format.py` is the outline."""
