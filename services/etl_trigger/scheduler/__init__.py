"""Turns queued files and due tasks into running plans, and records what became of them. loop.py is the outline."""
