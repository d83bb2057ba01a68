"""Every grant that a stage makes. Each list is complete, so a new grant must be added here on purpose."""

import re

import pytest

from etl_core.gcp.clients import PROBE_HEADER
from tests.terraform.grants import grants, table

STAGE = {
    "project": "acme-data",
    "region": "us-west1",
    "prefix": "acme",
    "shared_vpc": {"host_project": "acme-net", "network": "shared"},
    "operators": ["group:operators@example.com"],
    "erasers": ["group:erasers@example.com"],
    "release_readers": ["group:next-stage@example.com"],
    "lineage_viewers": ["group:analysts@example.com"],
    "lineage_url": "https://lineage.example.com",
    "lineage_token_secret": "projects/acme-secrets/secrets/token/versions/latest",
}
VARIANTS = {mode: STAGE | {"lineage": mode} for mode in ("off", "managed", "direct", "datahub", "both")}
VARIANTS["service"] = VARIANTS["off"] | {"lineage_service": {}}

UPLOAD_PARTS = "gcloud/tmp/parallel_composite_uploads/"

# Who, which role, on what, and in which folders.
WITHOUT_LINEAGE = """
    trigger  dataproc.editor             acme-data
    trigger  iam.serviceAccountUser      spark
    trigger  storage.objectViewer        acme-raw-data
    trigger  storage.objectViewer        acme-processed-data scripts/
    trigger  pubsub.publisher            acme-loads
    trigger  storage.objectUser          acme-etl-state
    trigger  storage.legacyBucketReader  acme-etl-state

    invoker  eventarc.eventReceiver  acme-data
    invoker  run.invoker             acme-etl-trigger

    spark  dataproc.worker             acme-data
    spark  bigquery.jobUser            acme-data
    spark  acme_job_reader             acme-data
    spark  bigquery.dataEditor         acme_processed
    spark  acme_row_policy_viewer      acme_processed
    spark  dataplex.dataReader         acme-curated
    spark  dataplex.dataWriter         acme-curated
    spark  storage.objectViewer        acme-raw-data
    spark  storage.objectViewer        acme-processed-data
    spark  storage.objectUser          acme-processed-data output/ rejects/
    spark  storage.objectUser          acme-processed-data tables/
    spark  storage.objectUser          acme-etl-state
    spark  storage.legacyBucketReader  acme-etl-state
    spark  storage.objectUser          acme-spark-staging
    spark  secretmanager.secretAccessor  acme-hash-key

    express  bigquery.jobUser              acme-data
    express  acme_job_reader               acme-data
    express  bigquery.dataEditor           acme_processed
    express  acme_row_policy_viewer        acme_processed
    express  storage.objectViewer          acme-raw-data
    express  storage.objectViewer          acme-processed-data
    express  storage.objectUser            acme-processed-data output/ rejects/
    express  storage.objectUser            acme-processed-data tables/
    express  storage.objectUser            acme-etl-state
    express  storage.legacyBucketReader    acme-etl-state
    express  secretmanager.secretAccessor  acme-hash-key

    trigger     run.invoker             acme-etl-express
    deploy      iam.serviceAccountUser  express
    deploy      run.developer           acme-etl-express
    next-stage  run.viewer              acme-etl-express
    operators   run.viewer              acme-etl-express

    deploy  iam.serviceAccountUser      trigger
    deploy  iam.serviceAccountUser      invoker
    deploy  run.developer               acme-etl-trigger
    deploy  acme_ack_deadline           acme-data
    deploy  artifactregistry.writer     acme-images
    deploy  storage.objectViewer        acme-terraform
    deploy  storage.objectViewer        acme-processed-data scripts/
    deploy  storage.objectCreator       acme-processed-data scripts/
    deploy  storage.legacyBucketReader  acme-processed-data
    deploy  storage.legacyBucketReader  acme-etl-state
    deploy  storage.objectViewer        acme-etl-state queue/ schema/ feeds/ ended/ tasks.json sweep.json
    deploy  storage.objectViewer        acme-etl-state ledger/ ledger-index/ partitions/ commits/ manifests/
    deploy  storage.objectCreator       acme-etl-state queue/tasks/

    next-stage  run.viewer                  acme-etl-trigger
    next-stage  artifactregistry.reader     acme-images
    next-stage  storage.objectViewer        acme-terraform
    next-stage  storage.objectViewer        acme-processed-data scripts/
    next-stage  storage.legacyBucketReader  acme-processed-data

    operators  dataproc.viewer             acme-data
    operators  eventarc.viewer             acme-data
    operators  pubsub.viewer               acme-data
    operators  run.viewer                  acme-etl-trigger
    operators  storage.objectViewer        acme-terraform
    operators  storage.objectViewer        acme-spark-staging
    operators  storage.objectViewer        acme-raw-data
    operators  storage.legacyBucketReader  acme-raw-data
    operators  storage.objectUser          acme-raw-data input/
    operators  storage.objectUser          acme-raw-data
    operators  acme_quota_viewer           acme-data
    operators  storage.objectViewer        acme-processed-data
    operators  storage.legacyBucketReader  acme-processed-data
    operators  storage.objectViewer        acme-etl-state
    operators  storage.legacyBucketReader  acme-etl-state
    operators  storage.objectCreator       acme-etl-state queue/

    erasers   secretmanager.secretAccessor  acme-hash-key
    analysts  datalineage.viewer            acme-data

    gs-project-accounts  pubsub.publisher     acme-data
    dataproc-accounts    compute.networkUser  acme-data-subnet
    cloudservices        compute.networkUser  acme-data-subnet

    gcp-sa-artifactregistry  artifactregistry.serviceAgent  acme-data
    gcp-sa-cloudscheduler    cloudscheduler.serviceAgent    acme-data
    compute-system           compute.serviceAgent           acme-data
    gcp-sa-dataplex          dataplex.serviceAgent          acme-data
    dataproc-accounts        dataproc.serviceAgent          acme-data
    gcp-sa-eventarc          eventarc.serviceAgent          acme-data
    gcp-sa-pubsub            pubsub.serviceAgent            acme-data
    serverless-robot-prod    run.serviceAgent               acme-data
"""
TO_GOOGLE = "trigger datalineage.producer acme-data\n"
TO_URL = """
    trigger                secretmanager.secretAccessor  token
    serverless-robot-prod  compute.networkUser           acme-data-subnet
    serverless-robot-prod  compute.networkViewer         acme-net
"""
LISTENER = "spark secretmanager.secretAccessor token\n"
SERVICE = """
    lineage  cloudsql.client               acme-data
    lineage  datalineage.viewer            acme-data
    lineage  bigquery.metadataViewer       acme-data
    lineage  secretmanager.secretAccessor  acme-etl-lineage-database-url
    lineage  run.invoker                   acme-etl-lineage-sync
    deploy   iam.serviceAccountUser        lineage
    deploy   run.developer                 acme-etl-lineage
    deploy   run.developer                 acme-etl-lineage-sync
    gcp-sa-cloud-sql  cloudsql.serviceAgent  acme-data
"""


@pytest.fixture(scope="module")
def applied(terraform):
    return dict(zip(VARIANTS, terraform.apply("modules/stage", *VARIANTS.values()), strict=True))


@pytest.mark.parametrize(
    ("variant", "added"),
    [
        ("off", ""),
        ("managed", TO_GOOGLE),
        ("direct", TO_URL + LISTENER),
        ("datahub", TO_URL + LISTENER),
        ("both", TO_GOOGLE + TO_URL),
        ("service", SERVICE),
    ],
    ids=list(VARIANTS),
)
def test_a_stage_grants_exactly_what_its_lineage_mode_needs(applied, variant, added):
    assert grants(applied[variant]) == table(WITHOUT_LINEAGE + added)


def test_the_token_is_granted_in_the_project_that_holds_it(applied):
    readers = applied["direct"].all("google_secret_manager_secret_iam_member")

    assert {grant["project"] for grant in readers if grant["secret_id"] == "token"} == {"acme-secrets"}


def test_the_trigger_joins_the_subnet_only_to_reach_a_lineage_url(applied):
    services = {name: each.named("google_cloud_run_v2_service", "acme-etl-trigger") for name, each in applied.items()}

    joined = {name for name, service in services.items() if service["template"][0]["vpc_access"]}

    assert joined == {"direct", "datahub", "both"}


def test_nothing_that_costs_by_the_hour_is_on_by_default(applied):
    kinds = {resource["type"] for resource in applied["managed"].resources}

    assert not kinds & {"google_sql_database_instance", "google_compute_router_nat"}


def test_every_bucket_is_private_and_only_temporary_files_expire(applied):
    buckets = applied["managed"].all("google_storage_bucket")

    def deletes(bucket):
        rules = [rule for rule in bucket["lifecycle_rule"] if rule["action"][0]["type"] == "Delete"]
        return any(rule["condition"][0]["matches_prefix"] != [UPLOAD_PARTS] for rule in rules)

    assert {(b["uniform_bucket_level_access"], b["public_access_prevention"]) for b in buckets} == {(True, "enforced")}
    assert {b["name"] for b in buckets if b["versioning"][0]["enabled"]} == {"acme-raw-data", "acme-terraform"}
    assert {b["name"] for b in buckets if deletes(b) or b["force_destroy"]} == {"acme-spark-staging"}


def test_an_image_tag_can_never_be_moved(applied):
    (repository,) = applied["managed"].all("google_artifact_registry_repository")

    assert repository["docker_config"] == [{"immutable_tags": True}]
    assert not repository["cleanup_policies"]


def test_the_api_of_every_resource_is_enabled(applied):
    apis = {"artifact": "artifactregistry", "cloud_run": "run", "cloud_scheduler": "cloudscheduler", "sql": "sqladmin"}
    apis |= {"project": "cloudresourcemanager", "secret": "secretmanager", "service": "iam"}
    apis |= {"workload": "workloadidentity"}
    kinds = " ".join(each["type"] for each in applied["service"].resources)
    families = set(re.findall(r"\bgoogle_((?:cloud_)?[a-z]+)", kinds))

    enabled = {api["service"].partition(".")[0] for api in applied["service"].all("google_project_service")}

    assert enabled >= {apis.get(family, family) for family in families} | {"dataproc", "datalineage", "pubsub"}


def test_a_service_in_the_subnet_starts_only_once_it_reaches_google(applied):
    for variant, headers in (("off", []), ("direct", [{"name": PROBE_HEADER, "value": "network"}])):
        for name in ("acme-etl-trigger", "acme-etl-express"):
            (template,) = applied[variant].named("google_cloud_run_v2_service", name)["template"]
            (probe,) = template["containers"][0]["startup_probe"]

            assert probe["http_get"][0]["http_headers"] == headers
            assert probe["period_seconds"] * probe["failure_threshold"] == 240


def test_the_express_service_runs_where_its_memory_limit_holds(applied):
    (template,) = applied["off"].named("google_cloud_run_v2_service", "acme-etl-express")["template"]

    assert template["execution_environment"] == "EXECUTION_ENVIRONMENT_GEN2"


def test_only_dataprocs_own_files_are_gone_as_soon_as_they_are_deleted(applied):
    buckets = [bucket for bucket in applied["off"].all("google_storage_bucket") if bucket["soft_delete_policy"]]

    at_once = {b["name"] for b in buckets if not b["soft_delete_policy"][0]["retention_duration_seconds"]}

    assert at_once == {"acme-spark-staging"}


def test_the_slowest_sweeps_can_raise_every_alert(applied):
    for policy in applied["off"].all("google_monitoring_alert_policy"):
        for threshold in policy["conditions"][0]["condition_threshold"]:
            window = int(threshold["aggregations"][0]["alignment_period"].removesuffix("s"))

            assert window // 300 > threshold["threshold_value"], policy["display_name"]
