"""Dataproc in memory, behind the Batches protocol."""

from dataclasses import dataclass

from etl_trigger.scheduler.dataproc import PLAN_LABEL, UNFINISHED, batch_status
from etl_trigger.scheduler.runner import Running, Stopped

NO_QUOTA = "Insufficient 'CPUS' quota"
NO_DRIVER = "Driver compute node failed to initialize for batch in 600 seconds."
QUOTES_DATA = f"Job failed with message [ValueError: {NO_QUOTA}, {NO_DRIVER}]"
NO_SUBNET = "The resource 'projects/acme-host/regions/us-west1/subnetworks/data' is not ready"


@dataclass
class Batch:
    request: dict
    listed_from: float
    # The limit on batches under which it was planned.
    limit: int
    state: str = "PENDING"
    message: str = ""


class MemoryBatches:
    def __init__(self, world, run_job=None):
        self.world = world
        self.batches = {}
        self.lag = world.random.choice([0, 30, 10_000])
        self.refusal = None
        self._run_job = run_job
        self._requests = set()

    def living(self):
        return [batch for batch in self.batches.values() if batch.state in UNFINISHED]

    def start(self, plan):
        request, limit = plan.runner.request, plan.stage.settings.spark_max_concurrent_batches

        def effect():
            if self.refusal or self.world.chance(self.world.error_rate * 3):
                return Stopped("refused", self.refusal or "403", has_run=False)
            if request["request_id"] in self._requests or request["batch_id"] in self.batches:
                return Running()
            self._requests.add(request["request_id"])
            batch = self.batches[request["batch_id"]] = Batch(request, self.world.seconds + self.lag, limit)
            self.world.spawn(lambda: self._live(batch), self.world.random.uniform(1, 40))
            return Running()

        return self.world.call(effect)

    def status(self, plan):
        def effect():
            batch = self.batches.get(plan.batch_id)
            return batch and batch_status(
                plan, batch.state, batch.message, batch.request["batch"]["labels"][PLAN_LABEL]
            )

        return self.world.call(effect)

    def unfinished(self):
        return self.world.call(
            lambda: {
                id for id, b in self.batches.items() if b.state in UNFINISHED and b.listed_from <= self.world.seconds
            }
        )

    def _live(self, batch):
        world = self.world
        if world.chance(0.1):
            self.end(batch, "FAILED", world.random.choice([NO_QUOTA, NO_DRIVER, NO_SUBNET]))
            return
        batch.state = "RUNNING"
        if world.chance(0.2):
            # Reported dead while its job goes on writing.
            state = world.random.choice(["FAILED", "CANCELLED"])
            world.spawn(lambda: self.end(batch, state, "The zone was lost"), world.random.uniform(0, 10))
        if world.chance(0.1):
            world.spawn(lambda: self._run_job(batch.request), world.random.uniform(0, 30))
        succeeded = False
        try:
            succeeded = self._run_job(batch.request)
        finally:
            self.end(batch, "SUCCEEDED" if succeeded else "FAILED", "" if succeeded else QUOTES_DATA)

    def end(self, batch, state, message):
        if batch.state in UNFINISHED:
            batch.state, batch.message = state, message
            if self.world.chance(0.1):
                del self.batches[batch.request["batch_id"]]
