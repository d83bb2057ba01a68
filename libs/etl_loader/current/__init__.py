"""`<feed>_current` as a stored table. docs/internals/current.md explains how it is kept."""
