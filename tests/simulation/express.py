"""The express service in memory, behind the ExpressService protocol."""

from etl_core.state.documents import decode, encode
from etl_core.state.plans import Plan
from etl_trigger.scheduler.express_runner import CALL_SECONDS, needs_health_check
from etl_trigger.scheduler.runner import Stopped


class MemoryExpress:
    def __init__(self, world, run_plan):
        """`run_plan` returns the Stopped that the service would answer with."""
        self.world = world
        self.refusal = None
        # Until then, Cloud Run answers 503 to everything.
        self.down_until = 0
        self._run_plan = run_plan

    def call(self, plan):
        world, answers = self.world, []
        world.sleep(0.01)
        is_down = world.seconds < self.down_until
        if self.refusal or world.chance(0.1) or (is_down and needs_health_check(plan)):
            return Stopped("refused", self.refusal or "The express lane is full.", has_run=False)
        if is_down:
            return Stopped("lost", "The express lane failed with status 503.")

        def serve():
            answer = Stopped("lost", "The express lane failed with status 500.")
            try:
                answer = self._run_plan(decode(Plan, encode(plan), "The plan"))
            finally:
                answers.append(answer)

        # The call is lost, arrives once or is repeated, and each may be late.
        for _ in range(world.random.choice([0, 1, 1, 1, 1, 2]) if world.faulty else 1):
            world.spawn(serve, world.random.uniform(0, 300) if world.chance(0.1) else 0)
        # A connection can also break while the service works on.
        gives_up_at = world.seconds + (world.random.uniform(0, 20) if world.chance(0.2) else CALL_SECONDS)
        pause = 0.5
        while not answers and world.seconds < gives_up_at:
            world.sleep(pause)
            pause = min(5, 2 * pause)
        return answers[0] if answers else Stopped("lost", "The express lane did not answer.")
