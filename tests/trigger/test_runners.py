"""What every Runner and BatchRunner does. The simulation's stand-ins pass the same tests as the real adapters."""

import pytest
import requests

from etl_core.state.plans import Batch, LoadFiles, Plan
from etl_trigger.runners.dataproc import DataprocRunner
from etl_trigger.runners.express import ExpressRunner
from etl_trigger.runners.protocol import RefusedError, Running
from tests.express.service import Service
from tests.lineage.processes import serving
from tests.simulation.calm_world import CalmWorld
from tests.simulation.express import MemoryExpress
from tests.simulation.runner import NO_DRIVER, NO_QUOTA, NO_SUBNET, MemoryRunner
from tests.simulation.world import InstantWorld
from tests.stages import Installed
from tests.values import stage


class OnDataproc:
    def __init__(self, cloud):
        cloud.faults.hold_batches = True
        self.cloud, self.stage = cloud, Installed(cloud).stage
        self.runner = DataprocRunner(cloud.google.dataproc(self.stage.region), self.stage)

    def stop(self, plan, state, message=""):
        self.cloud.batches.end(plan.batch_id, state, message)

    def lose(self, plan):
        self.cloud.batches.vanish(plan.batch_id)

    def refuse(self, message):
        self.cloud.faults.fail("dataproc.batches.create", 403, message=message)


class InMemory:
    def __init__(self):
        self.stage = stage()
        self.runner = MemoryRunner(InstantWorld(), lambda: self.stage, run_job=None)
        self.runner.lag = 0

    def stop(self, plan, state, message=""):
        self.runner.end(self.runner.batches[plan.batch_id], state, message)

    def lose(self, plan):
        del self.runner.batches[plan.batch_id]

    def refuse(self, message):
        self.runner.refusal = message


@pytest.fixture(params=["dataproc", "memory"])
def host(request):
    return OnDataproc(request.getfixturevalue("cloud")) if request.param == "dataproc" else InMemory()


class OnExpress:
    def __init__(self, service, url):
        self.stage, self._service = stage(), service
        self.runner = ExpressRunner(requests.Session, url)

    def stop(self, plan, state):
        """The call was over when it returned."""

    def refuse(self, message):
        self._service.deploy(message)


class InMemoryExpress(OnExpress):
    def __init__(self):
        self.stage, self.runner = stage(), MemoryExpress(CalmWorld(), lambda plan: None)

    def refuse(self, message):
        self.runner.refusal = message


@pytest.fixture(params=["dataproc", "memory", "express", "memory express"])
def any_host(request):
    if request.param == "express":
        service = Service(request.getfixturevalue("cloud"), stage())
        with serving(service) as url:
            yield OnExpress(service, url)
    elif request.param == "dataproc":
        yield OnDataproc(request.getfixturevalue("cloud"))
    else:
        yield InMemory() if request.param == "memory" else InMemoryExpress()


def plan_for(host, plan_id, batch_id=None):
    batch_id = batch_id or f"etl-{plan_id}"
    request = {} if isinstance(host, OnExpress) else host.runner.request(plan_id, batch_id)
    return Plan(plan_id, batch_id, host.stage, Batch(request), LoadFiles(()))


def test_any_runner_tells_of_a_run_that_has_stopped_and_knows_none_that_it_refused(any_host):
    runner, run, refused = any_host.runner, plan_for(any_host, "one"), plan_for(any_host, "two")
    assert runner.status(run) is None
    runner.start(run)
    any_host.stop(run, "FAILED")
    assert runner.status(run).cause == "crash"

    any_host.refuse("Not authorized")
    with pytest.raises(RefusedError, match="Not authorized"):
        runner.start(refused)
    assert runner.status(refused) is None


def test_a_plan_is_unknown_then_running_then_stopped_and_a_repeat_never_starts_it_again(host):
    runner, plan = host.runner, plan_for(host, "one")
    assert (runner.status(plan), runner.unfinished()) == (None, set())

    runner.start(plan)
    runner.start(plan)
    assert (runner.status(plan), runner.unfinished()) == (Running(), {plan.batch_id})

    host.stop(plan, "FAILED", "The zone was lost")
    runner.start(plan)
    assert "The zone was lost" in runner.status(plan).reason
    assert runner.unfinished() == set()


def test_of_two_plans_with_one_batch_id_only_the_first_runs(host):
    first, second = plan_for(host, "one", "etl-shared"), plan_for(host, "two", "etl-shared")
    host.runner.start(first)
    host.runner.start(second)
    assert host.runner.status(second) == Running()

    host.stop(first, "SUCCEEDED")
    assert [host.runner.status(plan).cause for plan in (first, second)] == ["crash", "refused"]


def test_a_refusal_gives_its_reason_and_leaves_no_run_and_a_lost_run_is_unknown(host):
    lost, refused = plan_for(host, "one"), plan_for(host, "two")
    host.runner.start(lost)
    host.lose(lost)
    host.refuse("Not authorized")
    with pytest.raises(RefusedError, match="Not authorized"):
        host.runner.start(refused)
    assert [host.runner.status(plan) for plan in (lost, refused)] == [None, None]


def test_faults_of_the_environment_are_told_from_crashes(host):
    causes = {
        NO_QUOTA: "quota",
        "The zone does not have enough resources available to fulfill the request.": "quota",
        NO_DRIVER: "refused",
        NO_SUBNET: "refused",
        "Subnetwork 'data' does not support Private Google Access.": "refused",
        "Timed out waiting for at least 1 worker(s) registered.": "refused",
        "Job failed with message [MemoryError in input/subnet-is not ready.json]": "crash",
        "Task was not acquired": "crash",
        "": "crash",
    }
    found = {}
    for number, message in enumerate(causes):
        plan = plan_for(host, f"plan-{number}")
        host.runner.start(plan)
        host.stop(plan, "FAILED", message)
        found[message] = host.runner.status(plan).cause
    assert found == causes
