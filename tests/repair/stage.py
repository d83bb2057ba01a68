"""A stepped stage on which tasks are requested and run."""

from contextlib import suppress

from etl_cli.targets.known_files import by_names
from etl_cli.targets.progress import request_task
from etl_cli.targets.target import Target
from etl_core.errors import UnavailableError
from etl_core.model.requeue import replay_loads, restore_loads
from etl_core.state.queue import Ticket
from tests.stages import Stepped, json_lines, wait_until


def orders(destination="parquet", more=""):
    return f'[feeds.orders]\nfiles = "orders/*"\ndestination = "{destination}"\n{more}'


class RepairedStage(Stepped):
    @property
    def target(self):
        return Target(self.stage, self.cloud.google)

    @property
    def table_id(self):
        return self.stage.feeds["orders"].table_id

    def replay_failed(self, name):
        self.replay(name, failed_only=True)

    def replay(self, name, *, failed_only=False):
        for load in replay_loads(
            self.ledger.history(f"orders/{name}"), self.stage.feeds["orders"], failed_only=failed_only
        ):
            self.ledger.queue.add(Ticket(load, self.ledger.clock.now(), 100))
        self.drain()

    def load(self, name, *records):
        event = self.upload(f"orders/{name}", json_lines(*records))
        self.deliver(event)
        self.drain()
        return int(event["generation"])

    def rebuild(self, **details):
        return request_task(self.target, "rebuild", feed=self.stage.feeds["orders"], **details)

    def unload(self, *names):
        files = by_names(self.target, [f"orders/{name}" for name in names])
        return request_task(self.target, "unload", loads=tuple(load for file in files for load in file.loads))

    def restore(self, name):
        for load in restore_loads(self.ledger.history(f"orders/{name}"), self.stage.feeds["orders"]):
            self.ledger.queue.add(Ticket(load, self.ledger.clock.now(), 100))
        self.drain()

    def run_until(self, condition):
        def step():
            for batch_id in self.alive():
                with suppress(UnavailableError):  # The job has recorded it, and will be retried.
                    self.run_job(batch_id)
                self.cloud.batches.end(batch_id)
            self.sweep()
            return condition()

        return wait_until(step)

    def run_to(self, task, action):
        """Until that step is the task's next."""
        self.run_until(lambda: (active := self.ledger.tasks.current().find(task.id)) and active.step.action == action)

    def finish(self, task):
        return self.run_until(lambda: self.ledger.tasks.outcome(task.id))

    def values(self, column, table="orders"):
        return [value for (value,) in self.query(f"SELECT {column} FROM {table} ORDER BY 1")]

    def columns(self):
        described = self.query("DESCRIBE orders")
        return {name: kind for name, kind, *_ in described if name[0] != "_" and name not in ("year", "month", "day")}

    def delete_raw(self, name, generation):
        self.storage.bucket(self.stage.raw_bucket).delete_blob(f"orders/{name}", generation=generation)
