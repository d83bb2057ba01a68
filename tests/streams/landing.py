"""Lands change events as an unreliable sink would, and reads the current rows back."""

from etl_local.stage.query import connect


def land_shuffled(stage, folder, lines, chance, files=6):
    """Deals the lines, and a fifth of them again, into files that load in two rounds."""
    lines = [*lines, *chance.sample(lines, len(lines) // 5)]
    chance.shuffle(lines)
    for number in range(files):
        stage.land(f"{folder}/{number}.jsonl", "".join(f"{line}\n" for line in lines[number::files]))
        if number in (1, files - 1):
            stage.drain()
    assert set(stage.states()) == {"loaded"}
    assert stage.names(stage.stage.processed_bucket, "rejects/") == []


def current_rows(stage, feed, *columns):
    """These columns of `<feed>_current`, in order of the first. BigQuery's own view must agree with the local one."""
    query = f"SELECT {', '.join(columns)} FROM {{}} ORDER BY 1"
    with connect(stage.cloud.folder, stage.stage) as database:
        rows = [
            tuple(row.values()) for row in database.sql(query.format(f"{feed}_current")).to_arrow_table().to_pylist()
        ]
    if stage.stage.feeds[feed].destination == "bigquery":
        assert stage.in_bigquery(query.format(f"`{{dataset}}.{feed}_current`")) == rows
    return rows
