from datetime import timedelta

from etl_cli.commands.load_report import print_files
from etl_cli.options import Selection
from etl_cli.output.reports import file_report
from etl_core.model.history import Entry, History
from etl_core.model.loads import Counts, Load
from tests.values import NOON, load


def loaded(one, rows, **more):
    return Entry(one, "loaded", NOON, counts=Counts(rows, rows), **more)


def notes(*entries):
    return [" ".join(file_report(entry.load, History(entries), lambda _: True).notes) for entry in entries]


def test_only_an_upload_that_adds_to_a_names_earlier_rows_gets_a_note():
    first, second = load("a"), load("b", minute=1)
    said = notes(
        loaded(first, 3),
        loaded(second, 4),
        loaded(load("a", minute=2), 3, duplicate_of=first.id),
        loaded(load("c", minute=3, destination="bigquery"), 5),
        loaded(load("d", minute=4), 1),
    )
    assert [bool(note) for note in said] == [False, True, False, False, True]
    assert "added to its earlier 3." in said[1]
    assert "added to its earlier 7." in said[4]
    assert notes(loaded(first, 3), loaded(second, 4, supersedes=(first.id,))) == ["", ""]


def test_a_prefix_is_below_input_for_the_default_feed_alone():
    def selected(prefix):
        feeds = {"input/in.json": "etl_output", "input/a.json": "etl_output", "invoices/a.json": "invoices"}
        selection = Selection.parse(prefix, None, None)
        return [name for name, feed in feeds.items() if selection.has(Load(load(name=name).file, "parquet", 0, feed))]

    assert selected("in") == ["input/in.json", "invoices/a.json"]
    assert selected("input/") == ["input/in.json", "input/a.json"]
    assert selected("gs://raw/invoices/") == ["invoices/a.json"]


def test_status_shows_when_each_load_finished_and_how_long_its_attempts_took(capsys):
    slow, quick, duplicate, running = (load(content, minute=minute) for minute, content in enumerate("abad"))
    steps = [(slow, "running", 5), (slow, "queued", 20), (slow, "running", 60), (slow, "loaded", 100)]
    steps += [(quick, "running", 100), (quick, "failed", 101.25), (duplicate, "loaded", 130), (running, "running", 140)]
    history = History(tuple(Entry(one, state, NOON + timedelta(seconds=at)) for one, state, at in steps))

    reports = [file_report(progress.load, history, lambda _: True) for progress in history.latest()]
    print_files(reports, with_times=True)

    assert [report.duration_seconds for report in reports] == [95, 1.25, None, None]
    heading, _, *lines = (" ".join(line.split()) for line in capsys.readouterr().out.splitlines())
    assert heading.endswith("finished (UTC) took")
    endings = ["2026-03-01T12:01:40 0:01:35", "2026-03-01T12:01:41 1.2 s", "2026-03-01T12:02:10", "running"]
    assert [line[-len(ending) :] for line, ending in zip(lines, endings, strict=True)] == endings
