"""The JSON format. `walker` defines what a file holds, and `arrow_reader` reads the same records faster."""
