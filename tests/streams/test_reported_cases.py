"""Streams in the shapes of public reports, which are kept beside the checkout."""

import json

import pytest

from etl_local.stage.query import connect
from tests.keys.stages import FeedStage


@pytest.mark.interop
def test_each_gives_its_rows(cloud, shared_data):
    folders, found, expected = sorted((shared_data / "changes").iterdir()), {}, {}
    cases = {
        f"case{number}": (folder, json.loads((folder / "expected.json").read_text()))
        for number, folder in enumerate(folders)
    }
    tables = {name: (folder / "lakedrop.toml").read_text().partition("]")[::2] for name, (folder, _) in cases.items()}
    stage = FeedStage(
        cloud,
        "\n".join(
            f"[feeds.{name}]" + keys.replace('files = "', f'files = "{name}/') for name, (_, keys) in tables.items()
        ),
    )

    for turn in range(max(len(case["files"]) for _, case in cases.values())):
        for name, (folder, case) in cases.items():
            for file, object_name in case["files"][turn : turn + 1]:
                stage.land(f"{name}/{object_name}", (folder / file).read_bytes())
        stage.drain()

    with connect(cloud.folder, stage.stage) as database:
        for name, (folder, case) in cases.items():
            query = case["query"].replace(f"{tables[name][0].partition('.')[2]}_current", f"{name}_current")
            found[folder.name], expected[folder.name] = database.sql(query).to_arrow_table().to_pylist(), case["rows"]
    assert found == expected
