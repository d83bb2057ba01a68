"""Digests of a file's text: taken while its records are read, or of given stretches without parsing them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple

# From one offset up to another, counted from the file's first record.
Stretch = tuple[int, int]


class Passage(NamedTuple):
    """The unpacked UTF-8 text that one read has passed over. A file's passages join without gaps."""

    # Its offset in the file's text. The first leaves out an opening that may change as the file grows.
    start: int
    text: bytes | bytearray
    # The number of the last record that could be parsed, and how much of the text lies up to its end. 0 for none.
    last_record: int
    whole: int
    # As `Content` has them.
    delimiters: str = ""
    # Of the first passage: what the records are given from the text that was left out.
    context: bytes = b""


@dataclass
class RangeText:
    """The digests of one range's text: of all of it, and of the part up to the end of its last whole record."""

    length: int = 0
    digest: str = ""
    whole_length: int = 0
    whole_digest: str = ""
    whole_records: int = 0
    delimiters: str = ""


@dataclass
class RangeDigester:
    found: RangeText = field(default_factory=RangeText)
    _hash: Any = field(default_factory=sha256)

    def add(self, passage: Passage, first_record: int) -> None:
        """`first_record` is the number of the range's first record."""
        found, text = self.found, memoryview(passage.text)
        self._hash.update(passage.context)
        self._hash.update(text[: passage.whole])
        if passage.last_record:
            found.whole_length, found.whole_digest = found.length + passage.whole, self._hash.hexdigest()
            found.whole_records, found.delimiters = passage.last_record - first_record + 1, passage.delimiters
        self._hash.update(text[passage.whole :])
        found.length, found.digest = found.length + len(text), self._hash.hexdigest()


def stretch_digests(
    blocks: Iterable[bytes], first: Passage, stretches: Collection[Stretch]
) -> dict[Stretch, tuple[str, str]]:
    """The digest of each stretch that the text is long enough for, and the character after it, if any."""
    # Stretches with one start share a hash, so the many generations of a growing file cost one pass.
    hashes = {start: sha256(b"" if start else first.context) for start, _ in stretches}
    ends = {start: sorted({end for low, end in stretches if low == start}, reverse=True) for start in hashes}
    found, offset = {}, -first.start
    for block in chain(filter(None, blocks), [b""]):
        for start, left in ends.items():
            at = max(0, start - offset)
            while left and (end := left[-1] - offset) < max(len(block), 1):
                hashes[start].update(block[at:end])
                found[start, left.pop()], at = (hashes[start].hexdigest(), block[end : end + 1].decode("latin-1")), end
            if left:
                hashes[start].update(block[at:])
        offset += len(block)
        if not any(ends.values()):
            break
    return found
