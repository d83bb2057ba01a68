"""What each way of failing means, and what to do about it."""

from dataclasses import dataclass

from etl_cli.project.feed_file import VERIFY_FOLDER
from etl_cli.targets.target import Target
from etl_cli.verify.steps import Fault, Route
from etl_core.errors import LakedropError
from etl_core.model.history import Entry

_DEFECT = "This should never happen. Do not trust this destination with data; report it, with the output of --json."


@dataclass(frozen=True)
class Faults:
    target: Target
    # Of a deployed stage.
    stage_name: str | None

    @property
    def _doctor(self) -> str:
        if self.target.folder:
            return f"Read the trigger's log in {self.target.folder}."
        return f"Run `lakedrop doctor --stage {self.stage_name}`."

    @property
    def _apply(self) -> str:
        return f"`make apply STAGE={self.stage_name or 'NAME'}`"

    def no_sweep(self) -> Fault:
        remedy = f"Resume the stage's Cloud Scheduler job, which must be allowed to call the trigger. {self._doctor}"
        return Fault("The sweep is not running, so nothing would be retried or cleaned up.", remedy)

    def call_failed(self, error: LakedropError) -> Fault:
        if getattr(error.__cause__, "code", None) != 403:
            return Fault(str(error), f"Check the network and your sign-in. {self._doctor}")
        remedy = (
            f"Add yourself to operators in the stage file and run {self._apply}, which also grants {VERIFY_FOLDER}."
        )
        return Fault(str(error), remedy)

    def no_event(self, seconds: float) -> Fault:
        remedy = f"Check Eventarc's trigger. A new one can take some minutes to deliver. {self._doctor}"
        return Fault(f"The trigger got no event for the file within {seconds:.0f} s.", remedy)

    def too_slow(self, seconds: float, last: Entry | None, problems: tuple[str, ...]) -> Fault:
        if last and last.batch_id:
            remedy = f"Raise --timeout, or read its log: {self.target.driver_log(last.batch_id)}"
            return Fault(f"{last.batch_id} had not loaded the file after {seconds:.0f} s.", remedy)
        remedy = "If other files are using every batch slot, raise --timeout or spark_max_concurrent_batches."
        return Fault(
            " ".join([f"The file was still queued after {seconds:.0f} s.", *problems]), f"{remedy} {self._doctor}"
        )

    def interrupted(self, route: Route, entry: Entry) -> Fault:
        """The fault for an attempt that ended without loading its file."""
        reason = entry.reason or "An attempt ended without loading the file."
        log = f" The log: {self.target.driver_log(entry.batch_id)}" if entry.batch_id else ""
        if entry.cause == "quota":
            return Fault(
                reason, f"Raise the quota that it names, or lower spark_max_concurrent_batches. {self._doctor}"
            )
        if route.engine == "express":
            return Fault(reason, f"Check the express service, and its account's grants, which {self._apply} sets.{log}")
        # Once a file is committed, the job's own errors count as refusals too.
        if entry.cause != "refused" or self.target.ledger.manifest(entry.load):
            return Fault(reason, f"Check the Spark account's grants, which {self._apply} sets, and the subnet.{log}")
        return Fault(reason, f"Check that Dataproc is enabled, and that the trigger may start batches. {self._doctor}")

    def wrong_engine(self, claim: Entry) -> Fault:
        remedy = f"Check express_max_bytes, and that the express service is deployed. {self._doctor}"
        return Fault(f"The file went to Spark. {claim.why_spark}", remedy)

    def broken_promise(self, expected: str, end: Entry) -> Fault:
        if end.state == "failed":
            log = f" The log: {self.target.driver_log(end.batch_id)}" if end.batch_id else ""
            return Fault(end.reason or "The file failed.", f"The test file is valid, so fix what the error names.{log}")
        return Fault(f"Expected that {expected}, but the ledger has {end.counts}.", _DEFECT)

    def lineage_held(self, problems: list[str]) -> Fault:
        remedy = (
            f"For Google's lineage, {self._apply} enables the API and grants the role. "
            "For another receiver, check lineage_url and lineage_token_secret."
        )
        return Fault(" ".join(problems) or "The events have not left the outbox.", remedy)

    def unreadable_table(self, error: str) -> Fault:
        return Fault(error, f"Check the loading accounts' grants on the destination, which {self._apply} sets.")

    def no_takeover(self, error: str) -> Fault:
        return Fault(error, f"Both loading accounts need bigquery.jobs.get on the project, which {self._apply} grants.")

    def not_in_bigquery(self, error: str) -> Fault:
        remedy = "Check that the catalog's bucket is in the dataset's location. After a 403, grant the loading accounts"
        return Fault(error, f"{remedy} roles/biglake.viewer on the project.")

    def wrong_rows(self, difference: str) -> Fault:
        return Fault(difference, f"Unless something else changes or deletes the table's data: {_DEFECT}")

    def not_cleaned(self, reason: str) -> Fault:
        return Fault(
            reason, "Fix the cause. The stage goes on trying for a while, and the next verify cleans up first."
        )

    def not_deleted(self, error: LakedropError) -> Fault:
        remedy = (
            f"If a retention policy holds the files, delete {VERIFY_FOLDER} once it allows. No feed will load them."
        )
        return Fault(str(error), remedy)

    def taken_over(self) -> Fault:
        return Fault("Another verify has started on this stage, and has ended this one.", "Run one at a time.")
