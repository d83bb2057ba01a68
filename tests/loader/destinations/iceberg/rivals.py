"""What happens to a table while a commit is on its way."""

from etl_loader.destinations.iceberg.catalog import Table


def table(site):
    return Table(site.iceberg.metadata)


def before_next_commit(site, rival):
    """Runs `rival` once the next commit has been drafted and its files written."""
    commit = site.iceberg.commit

    def late(*request):
        del site.iceberg.commit
        rival()
        return commit(*request)

    site.iceberg.commit = late


def another_engine_commits(site):
    """It adds a snapshot with no word of Lakedrop's in it, and expires all the others."""
    before = table(site)
    number = before.json["last-sequence-number"] + 1
    snapshot = before.current | {"snapshot-id": number, "sequence-number": number, "summary": {"operation": "append"}}
    updates = [
        {"action": "add-snapshot", "snapshot": snapshot},
        {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": number},
        {"action": "remove-snapshots", "snapshot-ids": [old["snapshot-id"] for old in before.snapshots]},
    ]
    assert site.iceberg.commit([], updates)
