"""The repair scenario, with raw files that go missing and with deploys that leave a table's rows behind."""

from collections import defaultdict
from dataclasses import replace
from unittest.mock import patch

from etl_core.config.feed import DESTINATION_NAMES, FeedFile
from etl_core.model.tasks import Task
from etl_core.state.documents import decode
from etl_loader.staging.tasks import Outcome
from etl_loader.tasks.carry_over import CARRIED
from tests.simulation.feeds import FEEDS
from tests.simulation.repairs import FAULTY_SECONDS, NAMES, RepairScenario
from tests.simulation.services import MemoryEngine

GONE = "Its generation is gone."


class ChangedRulesScenario(RepairScenario):
    def __init__(self, seed, **settings):
        super().__init__(seed, **settings)
        self.gone = set()
        # By load id, the table versions and declared columns under which it was read.
        self._loads = defaultdict(set)
        destination = self.world.random.choice(DESTINATION_NAMES)
        self._feeds = [replace(feed, destination=destination) for feed in FEEDS]
        self.declare({})
        versions, put = self.raw.versions, self.state.put

        def without_gone(names):
            page = versions(names)
            return replace(page, files=[file for file in page.files if file.generation not in self.gone])

        def put_and_note(name, text):
            if name.startswith("queue/tasks/") and name.endswith(".json"):
                task = decode(Task, text, name)
                self.tasks += [task] * all(known.id != task.id for known in self.tasks)
            return put(name, text)

        self.raw.versions, self.state.put = without_gone, put_and_note

    def play(self):
        random = self.world.random
        for _ in range(random.choice([1, 3, 6])):
            self._spawn(lambda: self.delete_raw(random.choice(NAMES)), random.uniform(1, 900))
        for _ in range(random.choice([1, 2, 3])):
            columns, at = random.choice([{}, {"a": {"drop": True}}, {"b": {"drop": True}}]), random.uniform(1, 1500)
            self._spawn(lambda columns=columns: self.declare(columns), at)
            self.land(random.choice(NAMES), random.choice("pqrst"), at + random.uniform(0, 60))
        super().play()

    def finish(self, faulty_seconds=FAULTY_SECONDS):
        scenario, read = self, MemoryEngine._read

        def read_raw(engine, task):
            load, file, feed = task.load, task.load.file, task.options.feed
            if (file.copy_generation or file.generation) in scenario.gone and not isinstance(engine, Carrying):
                return Outcome(error=GONE)
            scenario._loads[load.id].add((feed.table_version, tuple(feed.columns)))
            return read(engine, task)

        class Carrying(MemoryEngine):
            def __init__(self, job, live):
                super().__init__(scenario.world, scenario.state)
                self._live = live

            def _read(self, task):
                load = task.load
                rows = self.world.call(lambda: list(scenario.rows(load.destination, load.feed)))
                has_rows = any(row["load_id"] == self._live[load.id].load.id for row in rows)
                return super()._read(task) if has_rows else Outcome(columns=())

        with patch.object(MemoryEngine, "_read", read_raw), patch("etl_loader.tasks.carry_over.carry_engine", Carrying):
            super().finish(faulty_seconds)

    def declare(self, columns):
        feeds = tuple(replace(feed, columns=columns) for feed in self._feeds)
        self.stage = replace(self.stage, feed_file=FeedFile(feeds))
        self.instances = [self._instance() for _ in self.instances]

    def delete_raw(self, name):
        self.gone.update(entry.load.file.generation for entry in self.ledger_history(name).entries)

    @property
    def carried(self):
        return [entry for name in NAMES for entry in self.ledger_history(name).entries if CARRIED in entry.notes]

    def check(self):
        super().check()
        for feed in self._feeds:
            rows = self.rows(feed.destination, feed.name)
            # A load may have been read several times, under rules that changed in between.
            read_under = [
                {rules for version, rules in self._loads[row["load_id"]] if version == row["version"]} for row in rows
            ]
            assert not rows or set.intersection(*read_under), "a table mixes rules"
        failures = [file.error for task in self.tasks if (end := self.outcome_of(task)) for file in end.failed]
        assert not any(GONE in error for error in failures), "a rebuild did not carry a file's rows over"

    def _add_feeds(self):
        """It has its feeds from the start."""
