"""Feeds with a key: what each record needs, and which rows are current."""
