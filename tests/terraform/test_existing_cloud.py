"""A stage in a company's own project: its first apply, its upgrade, and the inputs for what the company has."""

import json
from pathlib import Path

import pytest

from etl_cli.release.deployed_stage import from_outputs
from etl_trigger.scheduler.dataproc import batch_request
from tests.terraform.grants import grants, table
from tests.terraform.test_access import UPLOAD_PARTS, VARIANTS

KEY = "projects/acme-keys/locations/us-west1/keyRings/data/cryptoKeys/company-key"
LABELS = {"team": "data", "cost-centre": "42"}
RELEASED = VARIANTS["direct"] | {"lineage_service": {}}
# Turns on every optional part, so that the tests of labels and of the key see every resource.
EVERYTHING = RELEASED | {
    "kms_key": KEY,
    "labels": LABELS,
    "cloud_nat": True,
    "biglake_catalog": {},
    "alert_new_columns": True,
    "alert_emails": ["data@example.com"],
    "old_raw_generation_days": 90,
    "operator_folders": ["orders/", "Clicks v2/"],
    "parquet_zone": "raw",
    "spark_container_image": "us-docker.pkg.dev/acme-tools/spark-images/orders:3",
}
EXISTING = VARIANTS["off"] | {
    "trigger_in_subnet": True,
    "existing_raw_bucket": "landing",
    "existing_dataset": "warehouse",
}

# How the provider spells the key, from one kind of resource to the next.
KEY_ARGUMENTS = {
    "crypto_key_name",
    "customer_managed_encryption",
    "default_encryption_configuration",
    "encryption",
    "encryption_configuration",
    "encryption_key",
    "encryption_key_name",
    "kms_key",
    "kms_key_name",
}


@pytest.fixture(scope="module")
def everything(terraform):
    return terraform.apply("modules/stage", EVERYTHING)[0]


@pytest.fixture(scope="module")
def existing(terraform):
    return terraform.apply("modules/stage", EXISTING)[0]


def arguments(values, names):
    """The values of those arguments, in a resource's blocks too."""
    for name, value in values.items():
        if name in names:
            yield value
        elif isinstance(value, list):
            yield from (found for block in value if isinstance(block, dict) for found in arguments(block, names))


def test_a_stage_that_release_0_1_0_applied_loses_nothing(terraform):
    """released.json has that release's resources, each with the arguments whose change would replace it."""
    released = json.loads(Path(__file__).with_name("released.json").read_text())
    (applied,) = terraform.apply("modules/stage", RELEASED)

    # Terraform moves a resource that gains `count` to index 0.
    kept = {each["address"].removesuffix("[0]"): each["values"] for each in applied.resources}
    for address, values in released.items():
        assert {name: kept[address.removesuffix("[0]")][name] for name in values} == values, address


def test_every_resource_that_takes_labels_has_the_stages(everything):
    def labels(values):
        # Where there are user_labels, `labels` means something else.
        return [*arguments(values, {"user_labels"})] or ([values["labels"]] if "effective_labels" in values else [])

    found = {each["address"]: labels(each["values"]) for each in everything.resources if labels(each["values"])}

    assert len(found) > 20
    assert [address for address, given in found.items() if given != [LABELS | {"lakedrop-stage": "acme"}]] == []


def test_every_resource_that_takes_a_key_has_the_stages(everything):
    found = {each["address"]: [*arguments(each["values"], KEY_ARGUMENTS)] for each in everything.resources}

    assert sum(map(bool, found.values())) > 10
    assert [address for address, given in found.items() if given and KEY not in str(given)] == []


def test_a_batch_gets_the_key_the_labels_and_an_image_that_it_may_pull(everything):
    batch = batch_request(from_outputs("dev", everything.outputs).stage, "0" * 32, "batch")["batch"]

    assert batch["environment_config"]["execution_config"]["kms_key"] == KEY
    assert batch["labels"].items() > (LABELS | {"lakedrop-stage": "acme"}).items()
    assert batch["runtime_config"]["container_image"] == EVERYTHING["spark_container_image"]
    assert {line for line in grants(everything) if line.endswith("spark-images")} == {
        "spark artifactregistry.reader spark-images",
        "dataproc-accounts artifactregistry.reader spark-images",
    }


def test_the_agent_of_each_service_that_stores_data_may_use_the_key(everything):
    users = {line.split()[0] for line in grants(everything) if line.endswith("EncrypterDecrypter company-key")}

    assert users == {
        *("gs-project-accounts", "bigquery-encryption", "compute-system", "dataproc-accounts", "serverless-robot-prod"),
        *("gcp-sa-artifactregistry", "gcp-sa-cloud-sql", "gcp-sa-pubsub", "gcp-sa-secretmanager"),
    }


@pytest.mark.parametrize(
    ("kind", "wait"),
    [
        ("google_eventarc_trigger", "module.agents.time_sleep.grants"),
        ("google_eventarc_trigger", "module.trigger.time_sleep.grants"),
        ("google_dataplex_lake", "module.agents.time_sleep.grants"),
        ("google_compute_subnetwork_iam_member", "module.agents.time_sleep.grants"),
        ("google_cloud_run_v2_service", "module.agents.time_sleep.grants"),
        ("google_bigquery_dataset", "module.agents.time_sleep.grants"),
        ("google_storage_bucket", "module.bootstrap.time_sleep.key"),
    ],
)
def test_a_first_apply_waits_for_what_google_makes_slowly(everything, kind, wait):
    assert {wait in each["depends_on"] for each in everything.resources if each["type"] == kind} == {True}


def test_an_alert_waits_for_its_log_metric(everything):
    alerts = [each for each in everything.resources if "logging.googleapis.com/user/" in str(each["values"])]

    assert {"module.alerts.time_sleep.metrics" in alert["depends_on"] for alert in alerts} == {True}


def test_only_old_generations_and_upload_parts_expire_from_the_raw_bucket(everything):
    rules = everything.named("google_storage_bucket", "acme-raw-data")["lifecycle_rule"]
    conditions = [rule["condition"][0] for rule in rules if rule["action"][0]["type"] == "Delete"]

    assert [(each["days_since_noncurrent_time"], each["matches_prefix"]) for each in conditions] == [
        (90, None),
        (None, [UPLOAD_PARTS]),
    ]


def test_operators_who_are_kept_to_folders_can_still_upload_large_files(everything):
    assert {line for line in grants(everything) if line.startswith("operators storage.objectUser")} == {
        "operators storage.objectUser acme-raw-data input/",
        f"operators storage.objectUser acme-raw-data orders/ Clicks v2/ {UPLOAD_PARTS} .lakedrop-verify/",
    }


def test_the_parquet_tables_can_be_published_from_the_raw_zone(everything):
    assert everything.named("google_dataplex_asset", "processed-data")["dataplex_zone"] == "acme-raw"


def test_an_existing_bucket_and_dataset_get_grants_and_a_trigger_and_nothing_else(existing):
    touching = {each["type"] for each in existing.resources for name in ("landing", "warehouse") if name in str(each)}

    assert touching == {
        "google_storage_bucket_iam_member",
        "google_bigquery_dataset_iam_member",
        "google_eventarc_trigger",
        "google_cloud_run_v2_service",
    }
    assert not existing.all("google_bigquery_dataset")
    assert "acme-raw-data" not in str(existing.resources)
    assert {line for line in grants(existing) if line.split()[2] == "landing"} == table("""
        trigger    storage.objectViewer        landing
        spark      storage.objectViewer        landing
        express    storage.objectViewer        landing
        operators  storage.objectViewer        landing
        operators  storage.legacyBucketReader  landing
        operators  storage.objectUser          landing
    """)


def test_the_eventarc_trigger_is_where_an_existing_bucket_is(existing):
    (trigger,) = existing.all("google_eventarc_trigger")
    deployed = from_outputs("dev", existing.outputs)

    assert (deployed.stage.raw_bucket, deployed.stage.dataset) == ("landing", "warehouse")
    assert trigger["location"] == deployed.events_location == "us"
    assert trigger["destination"][0]["cloud_run_service"][0]["region"] == "us-west1"


def test_the_trigger_can_be_kept_inside_a_perimeter(existing):
    (route,) = existing.named("google_cloud_run_v2_service", "acme-etl-trigger")["template"][0]["vpc_access"]

    assert route["egress"] == "ALL_TRAFFIC"
    assert "serverless-robot-prod compute.networkUser acme-data-subnet" in grants(existing)
