"""Column names that BigQuery, Parquet, Spark and DuckDB all accept and tell apart."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from etl_loader.schema.columns import PARTITION_COLUMNS, SOURCE_COLUMNS, Columns
from etl_loader.schema.paths import Key

# BigQuery allows 300 characters; this leaves room for a prefix and a suffix.
_LONGEST = 280
_OURS = frozenset(column.name for column in SOURCE_COLUMNS + PARTITION_COLUMNS)
_BIGQUERY_PREFIXES = re.compile(
    "_TABLE_|_FILE_|_PARTITION|_ROW_TIMESTAMP|__ROOT__|_COLIDENTIFIER|_CHANGE_(SEQUENCE_NUMBER|TYPE|TIMESTAMP)", re.I
)


def new_names(keys: Sequence[Key], siblings: Columns, *, top: bool) -> list[str]:
    """A name for each key that differs, even ignoring case, from the others and from those of `siblings`."""
    taken = {column.name.lower() for column in siblings}
    names = [column_name(key, top=top) for key in keys]
    clashing = []
    # Keys that are good names as they stand choose first, so that none loses its name to a generated one.
    for index in sorted(range(len(keys)), key=lambda index: keys[index] not in (None, names[index])):
        if names[index].lower() in taken:
            clashing.append(index)
        taken.add(names[index].lower())
    # The search for a free number goes on where it stopped, as thousands of keys may want one name.
    numbers: dict[str, int] = {}
    for index in clashing:
        wanted = names[index].lower()
        number = numbers.get(wanted, 2)
        while f"{wanted}_{number}" in taken:
            number += 1
        numbers[wanted], names[index] = number, f"{names[index]}_{number}"
        taken.add(names[index].lower())
    return names


def column_name(key: Key, *, top: bool) -> str:
    """The name that the key's column gets, unless another has it. `top` is false for a nested key."""
    if key is None:
        return "value"
    name = plain_name(key[:_LONGEST])[:_LONGEST] or "unnamed"
    if name[0].isdigit():
        name = f"_{name}"
    if _BIGQUERY_PREFIXES.match(name) or (top and name.lower() in _OURS):
        return f"data_{name.lstrip('_')}"
    return name


def plain_name(text: str) -> str:
    """The text's words in ASCII, joined by underscores."""
    return "_".join(re.findall(r"\w+", in_ascii(text)))


def in_ascii(text: str) -> str:
    """The text without accents, with other scripts as code points, and with a space for any other character."""
    return text if text.isascii() else "".join(map(_ascii, text))


@cache
def _ascii(character: str) -> str:
    if character.isascii():
        return character
    if unicodedata.combining(character):
        return ""
    if not character.isalnum():
        return " "
    plain = unicodedata.normalize("NFKD", character.replace("ß", "ss")).encode("ascii", "ignore").decode()
    return plain or f"u{ord(character):04x}"
