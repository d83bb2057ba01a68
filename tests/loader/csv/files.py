"""Loading a CSV text into a new table."""

from dataclasses import replace

from tests.loader.table import TINY, Table

# Several ranges and chunks in a file of a few kilobytes.
SMALL = replace(TINY, chunk_bytes=3000)


def load(text, tuning=None, **options):
    return Table(tuning).load(text, format="csv", **options)


def refusal(text, **options):
    return Table().refusal(text, format="csv", **options)


def column(loaded, name):
    return [row.get(name) for row in loaded.rows]
