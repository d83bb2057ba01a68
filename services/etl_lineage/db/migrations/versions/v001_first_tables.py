"""The tables of release 0.1.0. No database is upgraded to them: a new one is created from `db/tables.py`."""

revision = "1"
down_revision = None
