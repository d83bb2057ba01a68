"""The user's transform: running one that takes an Arrow table, and what that shares with running one on Spark."""
