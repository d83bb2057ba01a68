"""Finds which records of a file are in the table already, from other uploads of its name.

An upload has grown from an older one if its text starts with that one's records. It then skips as many records as that
one had. Any doubt ends in no match, and the file is loaded whole.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from etl_core.model.content import Content, Spans, count, merged, outside, within
from etl_core.model.history import Entry, History
from etl_core.model.loads import Load
from etl_core.model.unloads import held_records, lacks_records
from etl_core.state.bucket import Bucket, are_adjacent
from etl_core.state.journal import Journal
from etl_loader.schema.columns import Schema
from etl_loader.staging.engine import Engine
from etl_loader.staging.file_reading import FileReading
from etl_loader.staging.overlap import Overlap, record_settings, sealed
from etl_loader.staging.tasks import END_OF_FILE, Outcome, Probe, ReadOptions, Task

# Each of these costs a reading of another upload: an older one that has no fingerprint, or a newer one.
_MOST_READ_AGAIN, _MOST_NEWER = 2, 8


@dataclass(frozen=True)
class _Match:
    """Another upload with rows in the table, which starts with the same `records` as this file."""

    entry: Entry
    # The fingerprint of the shorter of the two.
    content: Content
    records: int


@dataclass(frozen=True)
class Comparison:
    """Compares files with their names' histories. A name's first upload costs no call."""

    options: ReadOptions
    schema: Schema
    engine: Engine
    raw: Bucket
    hash_key: Callable[[], bytes]

    def overlap(self, load: Load, journal: Journal, supersedes: Sequence[Load]) -> Overlap:
        """The records to skip. `supersedes` are the loads whose rows this one replaces."""
        feed, history = self.options.feed, journal.recent
        if feed.snapshot or all(entry.load.file.generation == load.file.generation for entry in history.entries):
            return Overlap()
        if any(old.file.generation != load.file.generation for old in supersedes):
            return Overlap()
        is_again = bool(supersedes or load.rebuild)
        if journal.has_gaps:
            history = journal.whole()
        elif is_again:
            history = journal.history_for(load, replacing=False)
        own = history.rows_of(load)
        # Gaps are filled in the live table, where a name's loads take turns and each sees what the last has done.
        fills_gaps = journal.has_gaps and not load.rebuild
        if own and (before := self._usable(own)) and not (fills_gaps and lacks_records(history, own)):
            # A replay or a rebuild has the same bytes, so the answer stands even if the other uploads are gone.
            return Overlap(before.skipped, before.follows, before.length)
        if feed.replaces and not (own and own.content and own.content.skipped):
            return Overlap()

        if not journal.has_gaps and (is_again or history.newer_than(load)):
            history = journal.whole()
        others = [entry for entry in history.live(load.table_id) if entry.load.file.generation != load.file.generation]
        others.sort(key=lambda entry: (entry.load.file.landed_at, entry.load.file.generation))
        older = [entry for entry in others if load.file.is_newer_than(entry.load.file)]
        matches = self._grown_from(load, older, has_gaps=journal.has_gaps)
        if matches and feed.is_keyed and not self._directly_follows(load, history, older[-1], matches):
            matches = []
        if fills_gaps or not is_again:
            matches += self._contained_in(load, others[len(older) :], has_gaps=journal.has_gaps)
        return self._overlap_of(matches, has_gaps=journal.has_gaps, may_be_duplicate=not is_again)

    def _overlap_of(self, matches: Sequence[_Match], *, has_gaps: bool, may_be_duplicate: bool) -> Overlap:
        def in_table(match: _Match) -> Spans:
            # What an upload skipped is in the table too, unless rows of the name have been taken out.
            skipped = (self._usable(match.entry) or Content()).skipped if has_gaps else ()
            return outside(skipped, match.records)

        if not (skipped := merged(span for match in matches for span in in_table(match))):
            return Overlap()
        longest = max(reversed(matches), key=lambda match: match.records)
        implied = {older for match in matches if match.entry.content for older in match.entry.content.follows}
        generations = {match.entry.load.file.generation for match in matches}
        return Overlap(
            skipped,
            tuple(sorted(generations - implied | {longest.entry.load.file.generation})),
            longest.content.length,
            longest.entry if may_be_duplicate else None,
            continues_a_row=longest.records < longest.content.records,
        )

    def _grown_from(self, load: Load, older: Sequence[Entry], *, has_gaps: bool) -> list[_Match]:
        contents = {entry.load.id: content for entry in older if (content := self._usable(entry))}
        unknown = [e for e in (older if has_gaps else older[-_MOST_READ_AGAIN:]) if e.load.id not in contents]
        for entry in unknown[-_MOST_READ_AGAIN:]:
            # Rows that were read under other settings may be other records. Only a rebuild reads them all again.
            if (load.rebuild or not entry.content) and (content := self._recovered(entry, load)):
                contents[entry.load.id] = content
        candidates = [entry for entry in older if entry.load.id in contents]
        shared = self._shared(load, [contents[entry.load.id] for entry in candidates])
        return [
            _Match(e, contents[e.load.id], records) for e, records in zip(candidates, shared, strict=True) if records
        ]

    def _contained_in(self, load: Load, newer: Sequence[Entry], *, has_gaps: bool) -> list[_Match]:
        """The newer uploads that already have this one's records, for an upload that loads out of order."""
        newer = [entry for entry in newer if not entry.content or self._usable(entry)]
        if not newer or not (own := self._read(load).content()).pieces:
            return []
        newer = [entry for entry in newer if not entry.content or entry.content.records >= own.records]
        holders = [entry for entry in newer if count(within(held_records(entry), 0, own.records))]
        matches = []
        for entry in holders[:_MOST_NEWER]:
            is_equal = entry.content and entry.content.pieces == own.pieces
            # With a key, the same records after other ones are a change back, and not a repeat.
            if is_equal and self.options.feed.is_keyed and not are_adjacent(self.raw, load.file, entry.load.file):
                continue
            if records := own.records if is_equal else self._shared(entry.load, [own])[0]:
                matches.append(_Match(entry, own, records))
                if not has_gaps:
                    break
        return matches

    def _directly_follows(self, load: Load, history: History, last: Entry, matches: Sequence[_Match]) -> bool:
        """Whether the match is the upload just before this one.

        In a feed with a key only that one counts, since older records that come back undo later changes.
        """
        ends = (entry for entry in history.loaded(load.table_id) if entry.duplicate_of or entry is last)
        files = (entry.load.file for entry in ends if load.file.is_newer_than(entry.load.file))
        previous = max(files, key=lambda file: (file.landed_at, file.generation))
        return matches[-1].entry is last and are_adjacent(self.raw, previous, load.file)

    def _usable(self, entry: Entry) -> Content | None:
        return entry.content if entry.content and entry.content.settings == record_settings(self.options.feed) else None

    def _recovered(self, entry: Entry, load: Load) -> Content | None:
        """The fingerprint of an older upload, from its own bytes or, if it is gone, from the start of `load`'s."""
        old, reading = entry.load.file, self._read(entry.load)
        if reading.error and old.md5 and old.size < load.file.size:
            start = replace(load.file, size=old.size)
            if self._probe(replace(load, file=start), Probe(md5=True)).md5 == old.md5:
                reading = self._read(replace(load, file=start))
        is_alike = load.rebuild or reading.counts.records == entry.counts.records
        return reading.content() if is_alike else None

    def _read(self, load: Load) -> FileReading:
        file = FileReading(load, self.schema, replace(self.options, run_id=None), self.engine.cores)
        while not file.error and (tasks := file.unread()):
            for task, outcome in zip(tasks, self.engine.run(tasks), strict=True):
                file.accept(task, outcome)
        return file

    def _shared(self, load: Load, contents: Sequence[Content]) -> list[int]:
        """For each fingerprint, how many of its records the load's file starts with: all, all but the last, or none."""

        def stretches(content: Content) -> list[tuple[int, int]]:
            ends = [end for end, _ in content.pieces]
            return list(zip([0, *ends], ends, strict=False))

        wanted = frozenset(stretch for content in contents for stretch in stretches(content))
        found = self._probe(load, Probe(wanted)).digests if wanted else {}

        def shared(content: Content) -> int:
            digests = [found[stretch] for stretch in stretches(content) if stretch in found]
            key = self._key if content.is_keyed and digests else b""
            if not digests or [sealed(digest, key) for digest, _ in digests] != [own for _, own in content.pieces]:
                return 0
            return content.records - bool(content.delimiters and digests[-1][1] not in content.delimiters)

        return list(map(shared, contents))

    def _probe(self, load: Load, probe: Probe) -> Outcome:
        return self.engine.run([Task(load, 0, END_OF_FILE, self.schema, self.options, probe=probe)])[0]

    @cached_property
    def _key(self) -> bytes:
        return self.options.hash_key or self.hash_key()
