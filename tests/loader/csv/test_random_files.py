"""Random tables in random dialects come back, and damaged ones give the same result on every path."""

import csv
import io
from random import Random

import pytest

from tests.loader.csv.files import SMALL, load
from tests.loader.table import EXACT, Table

PIECES = ["word", "é", "表", " x", ",", ";", "\t", "|", '"', "'", "\n", "\r\n", "\\", "NA", "7"]
KINDS = {
    "count": lambda random: random.randint(-(10**12), 10**12),
    "price": lambda random: random.randint(-(10**6), 10**6) + random.choice([0.5, 0.25]),
    "ratio": lambda random: random.random(),
    "flag": lambda random: random.random() < 0.5,
    "code": lambda random: f"0{random.randrange(10**5)}",
    "note": lambda random: "a" + "".join(random.choices(PIECES, k=random.randrange(6))) + "z",
    "word": lambda random: random.choice(["red", "green", "dark blue"]),
}


def random_file(random):
    """Rows, and their text."""
    kinds = {f"{kind}_{n}": KINDS[kind] for n, kind in enumerate(random.choices(list(KINDS), k=random.randint(1, 6)))}
    rows = [
        {"id": n} | {name: make(random) for name, make in kinds.items() if not n or random.random() < 0.9}
        for n in range(random.choice([3, 30, 300]))
    ]
    delimiter, end = random.choice(",;\t|"), random.choice(["\n", "\r\n", "\r"])
    mark = "," if delimiter == ";" else "."
    quotes_all, has_escapes = random.random() < 0.3, random.random() < 0.5
    # Only an escaped quote tells escapes from backslashes.
    has_escapes &= any('"' in str(value) for value in rows[0].values())

    def field(value):
        text = str(value).replace(".", mark) if type(value) is float else str(value)
        if has_escapes:
            return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        out = io.StringIO()
        csv.writer(out, delimiter=delimiter, quoting=csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL).writerow(
            [text]
        )
        return out.getvalue()[:-2]

    names, tail = ["id", *kinds], delimiter * random.choice([0, 0, 2])
    lines = [delimiter.join(map(field, names)) + tail]
    for row in rows:
        lines.append(delimiter.join(field(row[name]) if name in row else "" for name in names) + tail)
        lines += [""] * (random.random() < 0.02)
    top = random.choice(["", "", "\ufeff", f"sep={delimiter}{end}", f"A report{end}{end}"])
    return rows, top + end.join(lines) + random.choice(["", end, end * 3])


def damaged(random, content):
    for _ in range(random.randint(1, 8)):
        at = random.randrange(len(content) + 1)
        extra = random.choice([b"", b'"', b",", b";", b"\n", b"\r", b"\\", b"007", b"1,234", b" ", b'""', b"\0", b"e5"])
        content = content[:at] + extra + content[at + random.choice([0, 0, 1, 9]) :]
    return content


def outcome(content, tuning, **options):
    (result,) = Table(tuning).load_together([content], format="csv", max_rejected_fraction=1, **options)
    if hasattr(result, "error"):
        return "failed"
    return result.rows, result.rescued, result.types, [(each["offset"], each["text"]) for each in result.rejects]


@pytest.mark.parametrize("seed", range(16))
def test_a_random_table_in_a_random_dialect_comes_back(seed):
    rows, text = random_file(Random(seed))

    assert load(text, SMALL).rows == rows


@pytest.mark.parametrize("seed", range(8))
def test_a_damaged_file_gives_the_same_wherever_ranges_and_chunks_fall(seed):
    random = Random(seed)
    content = damaged(random, random_file(random)[1].encode())

    assert outcome(content, SMALL) == outcome(content, EXACT)
