import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from etl_cli.release.health_checks import Expiry, expiries
from etl_core.gcp.clients import Google
from etl_core.state.documents import encode
from etl_core.state.sweep_record import SWEEP_RECORD, SweepRecord
from etl_trigger.scheduler.dataproc import batch_request


def swept(checkout, minutes_ago=0, problems=()):
    record = SweepRecord(datetime.now(UTC) - timedelta(minutes=minutes_ago), problems=problems)
    checkout.bucket("dev-etl-state").blob(SWEEP_RECORD).upload_from_string(encode(record))


def failures(checkout):
    result = checkout.lakedrop("doctor", "--stage", "dev", "--json")
    answer = json.loads(result.stdout)
    found = {check["check"]: f"{check['detail']} {check['remedy']}" for check in answer["checks"] if not check["ok"]}
    assert (result.exit_code, answer["ok"]) == ((1, False) if found else (0, True))
    return found


@pytest.fixture
def version(checkout):
    checkout.apply("dev")
    swept(checkout)
    return checkout.deploy("dev")["version"]


def test_a_healthy_stage_passes_and_is_only_read(checkout, version):
    checkout.cloud.calls.clear()

    assert failures(checkout) == {}
    assert {call.rpartition(".")[2] for call in checkout.cloud.calls if "." in call} == {"get", "list"}


def test_a_stage_that_was_only_applied_is_told_to_deploy(checkout):
    checkout.apply("dev")

    assert set(failures(checkout)) == {"release", "events", "sweep"}
    assert "make deploy STAGE=dev" in checkout.lakedrop("doctor", "--stage", "dev").stdout


def test_an_unreadable_record_of_the_sweep_is_named(checkout, version):
    checkout.bucket("dev-etl-state").blob(SWEEP_RECORD).upload_from_string(b"\xff")

    assert "sweep.json is damaged" in failures(checkout)["sweep"]


def script(checkout, version, name):
    return checkout.bucket("dev-processed-data").blob(f"scripts/{version}/{name}")


DAMAGE = {
    "changed script": (lambda c, v: script(c, v, "etl_job.zip").upload_from_string("x"), "release", "deploy it again"),
    "no scripts": (lambda c, v: script(c, v, "release.json").delete(), "release", "make deploy"),
    "new transform": (lambda c, v: c.apply("dev", transform="a:b"), "release", "carries no transform"),
    "no Dataproc access": (lambda c, v: c.cloud.faults.fail("dataproc.*", 403), "dataproc", "operators"),
    "no Eventarc trigger": (lambda c, v: c.cloud.faults.fail("eventarc.*", 404), "events", "make apply"),
    "Cloud Run down": (lambda c, v: c.cloud.faults.fail("run.*", 503), "release", "Check the network"),
    "sweep stopped": (lambda c, v: swept(c, minutes_ago=10), "sweep", "dev-etl-sweep"),
    "sweep refused": (lambda c, v: swept(c, problems=("Cannot act as Spark.",)), "sweep", "Cannot act as Spark."),
}


@pytest.mark.interop
@pytest.mark.parametrize(("damage", "check", "words"), DAMAGE.values(), ids=list(DAMAGE))
def test_each_fault_fails_its_own_check_with_a_remedy(checkout, version, damage, check, words):
    damage(checkout, version)

    found = failures(checkout)

    assert list(found) == [check]
    assert words in found[check]


def test_a_listeners_jar_is_checked_until_it_is_there(checkout, version):
    jar = "gs://dev-processed-data/jars/listener.jar"
    checkout.apply("dev", lineage="direct", lineage_url="https://lineage.test", lineage_jar=jar)
    assert list(failures(checkout)) == ["lineage jar"]

    checkout.bucket("dev-processed-data").blob("jars/listener.jar").upload_from_string("jar")

    assert failures(checkout) == {}


def test_missing_and_unversioned_buckets_are_all_reported_in_one_run(checkout):
    stage = replace(checkout.apply("other"), prefix="dev")
    checkout.cloud.create_bucket(stage.raw_bucket, versioned=False)
    checkout.write_outputs("dev", {"format": 1, "environment": stage.environment(), "registry": "registry.test/dev"})

    found = failures(checkout)

    assert "is not versioned" in found["raw bucket"]
    assert "make apply STAGE=dev" in found["processed bucket"]
    assert "make apply STAGE=dev" in found["state bucket"]


@pytest.mark.parametrize(
    ("quotas", "words"),
    [
        ({"CPUS": 36, "CPUS_ALL_REGIONS": 36, "DISKS_TOTAL_GB": 2250}, []),
        ({"CPUS": 8}, ["room for 0 of 3", "a batch needs 12", "raise CPUS to 36."]),
        ({"CPUS": 24, "CPUS_ALL_REGIONS": 12}, ["CPUS to 36 and CPUS_ALL_REGIONS to 36", "concurrent_batches = 1"]),
        ({"DISKS_TOTAL_GB": 2048}, ["DISKS_TOTAL_GB to 2,250", "concurrent_batches = 2"]),
    ],
)
def test_quota_must_have_room_for_every_concurrent_batch(checkout, quotas, words):
    checkout.apply("dev")
    checkout.cloud.faults.quotas = quotas

    found = failures(checkout).get("quota", "")

    assert bool(found) == bool(words)
    assert [word for word in words if word not in found] == []


def test_other_peoples_batches_use_up_quota_and_the_stages_own_do_not(checkout):
    stage = checkout.apply("dev")
    checkout.cloud.faults.hold_batches, checkout.cloud.faults.quotas = True, {"CPUS": 36}
    dataproc = checkout.cloud.google.dataproc(stage.region)

    dataproc.create_batch(request=batch_request(stage, "ours", "ours"))
    assert "quota" not in failures(checkout)

    dataproc.create_batch(request=batch_request(checkout.apply("staging"), "theirs", "theirs"))
    assert "others use 12" in failures(checkout)["quota"]


def test_an_existing_bucket_without_versions_is_a_warning_that_says_what_it_costs(checkout, version):
    checkout.cloud.create_bucket("landing", versioned=False)
    environment = replace(checkout.stages["dev"], existing_raw_bucket="landing").environment()
    checkout.write_outputs("dev", {"format": 1, "environment": environment, "registry": "registry.test/dev"})

    result = checkout.lakedrop("doctor", "--stage", "dev")

    assert result.exit_code == 0
    assert "warn raw bucket: gs://landing: It is not versioned, so a file" in " ".join(result.stdout.split())


def test_each_rule_that_deletes_files_is_described():
    bucket = Google("project", "http://127.0.0.1:1").storage().bucket("raw")
    bucket.add_lifecycle_abort_incomplete_multipart_upload_rule(age=7)
    bucket.add_lifecycle_set_storage_class_rule("NEARLINE", days_since_noncurrent_time=30)
    bucket.add_lifecycle_delete_rule(age=7, matches_prefix=["gcloud/tmp/parallel_composite_uploads/"])
    assert expiries(bucket) == []

    bucket.add_lifecycle_delete_rule(days_since_noncurrent_time=90)
    bucket.add_lifecycle_delete_rule(age=30, matches_prefix=["orders/"])

    assert expiries(bucket) == [
        Expiry(True, "A lifecycle rule deletes old generations 90 days after they are overwritten or deleted."),
        Expiry(False, "A lifecycle rule deletes objects under orders/ at 30 days old."),
    ]
