"""`<feed>_current` as a stored table. docs/internals/tasks.md explains how it is kept."""
