"""From a file's bytes to records and Arrow tables. `protocol` says what a format does, and the rest is shared."""
