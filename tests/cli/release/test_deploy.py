import json
import threading

import pytest

from etl_cli.options import UsageError
from etl_cli.release.bundle import fetch_release
from etl_core.errors import LakedropError
from etl_core.gcp.storage import GcsBucket

TRANSFORM = "marks:mark"


@pytest.fixture
def dev(checkout):
    checkout.write_transform("one")
    return checkout.apply("dev", transform=TRANSFORM)


def stored(checkout, name, version):
    return fetch_release(checkout.cloud.google.storage(), f"{name}-processed-data", version)


def test_the_trigger_moves_only_once_its_image_and_scripts_are_there(checkout, dev):
    seen = []
    checkout.cloud.deployment.on_release = lambda version: seen.append(
        (stored(checkout, "dev", version).transform, checkout.image(f"registry.test/dev/etl-trigger:{version}"))
    )
    before = checkout.service("dev")["template"]

    answer = checkout.deploy("dev")

    ((transform, image),) = seen
    assert (transform, image["--build-arg"]) == (TRANSFORM, f"RELEASE={answer['version']}")
    assert (answer["previous"], answer["warnings"]) == (None, [])
    before["containers"][0]["image"] = answer["image"]
    assert checkout.service("dev")["template"] == before


@pytest.mark.parametrize("broken", ["build", "push", "upload"])
def test_a_deploy_that_fails_early_leaves_the_trigger_and_can_be_repeated(checkout, dev, broken):
    first = checkout.deploy("dev")["version"]
    checkout.write_transform("two")
    switch = checkout.docker / f"fail-{broken}"
    switch.touch()
    if broken == "upload":
        checkout.cloud.faults.fail("storage.objects.insert", 403)

    with pytest.raises(LakedropError, match=r"denied|Uploading"):
        checkout.deploy("dev")

    assert checkout.live("dev") == first
    switch.unlink()
    assert checkout.deploy("dev")["version"] == checkout.live("dev") != first


def test_deploying_the_same_code_again_changes_nothing(checkout, dev):
    first = checkout.deploy("dev")
    service, image = checkout.service("dev"), checkout.image(first["image"])

    assert checkout.deploy("dev")["version"] == first["version"]
    assert (checkout.service("dev"), checkout.image(first["image"])) == (service, image)


def test_a_dry_run_lists_the_steps_and_takes_none(checkout, dev):
    result = checkout.lakedrop("deploy", "--stage", "dev", "--dry-run")

    verbs = [line.split()[0] for line in result.stdout.splitlines()]
    assert verbs == ["Build", "Build", "Upload", "Move", "Raise", "Those"]
    assert checkout.live("dev") is None
    assert not list(checkout.bucket(dev.processed_bucket).list_blobs())
    assert not list((checkout.docker / "engine").iterdir())


def test_promotion_ships_the_very_same_image_and_scripts_whatever_the_checkout_holds(checkout, dev):
    checkout.apply("staging", transform=TRANSFORM)
    built = checkout.deploy("dev")
    checkout.write_transform("not yet deployed")

    promoted = checkout.deploy("staging", "--from", "dev")

    version = built["version"]
    assert checkout.live("staging") == version
    assert promoted["image"] == f"registry.test/staging/etl-trigger:{version}"
    assert checkout.image(promoted["image"]) == checkout.image(built["image"])
    assert stored(checkout, "staging", version) == stored(checkout, "dev", version)


def test_a_stage_with_no_release_cannot_be_promoted_from(checkout, dev):
    checkout.apply("staging")

    with pytest.raises(LakedropError, match=r"dev has no release yet.*make deploy STAGE=dev"):
        checkout.deploy("staging", "--from", "dev")


def test_the_printed_rollback_needs_no_docker_and_no_source(checkout, dev):
    first = checkout.deploy("dev")["version"]
    checkout.write_transform("two")
    advice = checkout.lakedrop("deploy", "--stage", "dev").stdout.partition("To go back: lakedrop ")[2]
    (checkout.docker / "bin/docker").write_text("#!/bin/sh\nexit 1\n")
    (checkout.folder / "marks.py").unlink()

    assert checkout.lakedrop(*advice.split()).exit_code == 0
    assert checkout.live("dev") == first


def older_release(checkout):
    """Deploys a release whose index is as format 1 wrote it, and then a newer one."""
    old = checkout.deploy("dev")["version"]
    index = checkout.bucket("dev-processed-data").blob(f"scripts/{old}/release.json")
    document = json.loads(index.download_as_bytes())
    del document["reads_format"]
    index.upload_from_string(json.dumps(document))
    checkout.write_transform("two")
    return old, checkout.deploy("dev")["version"]


@pytest.mark.parametrize("name", ["queue/a.json", "ledger/a/000000000.json"])
def test_a_stage_is_rolled_back_only_as_far_as_the_formats_that_it_holds(checkout, dev, name):
    old, new = older_release(checkout)
    state = GcsBucket(checkout.cloud.google.storage(), dev.state_bucket)
    state.write(f"{name}.1", '{"format":1}')
    assert checkout.deploy("dev", "--version", old)["version"] == checkout.live("dev") == old
    checkout.deploy("dev", "--version", new)

    state.write(name, '{"format":2}')
    with pytest.raises(LakedropError, match=f"holds documents of format 2, and release {old} reads only up to"):
        checkout.deploy("dev", "--version", old)
    assert checkout.live("dev") == new
    assert list(state.names("formats/")) == ([] if name.startswith("queue/") else ["formats/2"])


def test_deploy_warns_when_the_projects_modules_are_another_lakedrops(checkout, dev):
    checkout.lakedrop("init")
    assert checkout.deploy("dev")["warnings"] == []

    (checkout.folder / "vendor/lakedrop/modules/stage/main.tf").write_text("# Of an older release")

    (warning,) = checkout.deploy("dev")["warnings"]
    assert "lakedrop upgrade" in warning


def test_a_deployer_who_may_not_see_the_state_is_told_to_apply_first(checkout, dev):
    versions = older_release(checkout)
    checkout.cloud.faults.fail("storage.objects.list", 403, times=None)

    for version in versions:
        with pytest.raises(LakedropError, match="make apply STAGE=dev"):
            checkout.deploy("dev", "--version", version)


@pytest.mark.parametrize("version", ["0123456789ab", "../output", ""])
def test_an_unknown_version_is_refused_with_the_known_ones(checkout, dev, version):
    known = checkout.deploy("dev")["version"]

    with pytest.raises(LakedropError, match=f"has no release .* newest are: {known} "):
        checkout.deploy("dev", "--version", version)


@pytest.mark.parametrize("settings", [{"transform": "marks:other"}, {"schema_file": "schema.json"}])
def test_a_release_that_lacks_what_the_settings_name_is_refused(checkout, dev, settings):
    checkout.apply("staging", **settings)
    checkout.deploy("dev")

    with pytest.raises(LakedropError, match=r"carries .* change the stage file"):
        checkout.deploy("staging", "--from", "dev")
    assert checkout.live("staging") is None


def test_scripts_that_were_changed_in_the_bucket_never_go_live(checkout, dev):
    first = checkout.deploy("dev")["version"]
    checkout.write_transform("two")
    second = checkout.deploy("dev")["version"]
    checkout.bucket(dev.processed_bucket).blob(f"scripts/{first}/etl_transform.py").upload_from_string("pass")
    checkout.write_transform("one")

    for words in ([], ["--version", first]):
        with pytest.raises(LakedropError, match="has been changed"):
            checkout.deploy("dev", *words)
    assert checkout.live("dev") == second


def test_a_revision_that_starts_slowly_and_then_fails_is_reported_and_not_promoted(checkout, dev, monkeypatch):
    monkeypatch.setattr("etl_cli.release.deployed_stage._POLL_SECONDS", 0.05)
    checkout.apply("staging", transform=TRANSFORM)
    put = checkout.cloud.deployment.put

    def start_and_fail(_version):
        service = checkout.service("dev")
        put(service | {"reconciling": True})
        failed = {"terminalCondition": {"state": "CONDITION_FAILED", "message": "The startup probe failed."}}
        threading.Timer(0.3, put, [service | failed]).start()

    checkout.cloud.deployment.on_release = start_and_fail

    with pytest.raises(LakedropError, match=r"could not start .* The startup probe failed"):
        checkout.deploy("dev")
    with pytest.raises(LakedropError, match="is not live on dev"):
        checkout.deploy("staging", "--from", "dev")


def test_an_ack_deadline_that_cannot_be_raised_is_only_a_warning(checkout, dev):
    checkout.cloud.faults.fail("pubsub.subscriptions.patch", 403)

    answer = checkout.deploy("dev")

    assert checkout.live("dev") == answer["version"]
    assert ["Files load without this step" in warning for warning in answer["warnings"]] == [True]


def test_the_lineage_service_and_its_job_follow_a_deploy_but_not_a_rollback(checkout, dev):
    checkout.apply("dev", "https://lineage.test", transform=TRANSFORM)
    template = {"containers": [{"image": "first-image"}]}
    service, job = f"{dev.location}/services/dev-etl-lineage", f"{dev.location}/jobs/dev-etl-lineage-sync"
    checkout.cloud.deployment.put({"name": service, "etag": "1", "template": template})
    checkout.cloud.deployment.put({"name": job, "etag": "1", "template": {"template": template}})
    first = checkout.deploy("dev")["version"]
    checkout.write_transform("two")
    image = f"registry.test/dev/etl-lineage:{checkout.deploy('dev')['version']}"

    checkout.deploy("dev", "--version", first)

    moved = {"containers": [{"image": image}]}
    assert checkout.cloud.google.call("run", "GET", f"v2/{service}")["template"] == moved
    assert checkout.cloud.google.call("run", "GET", f"v2/{job}")["template"] == {"template": moved}
    assert checkout.image(image)["--file"].endswith("etl_lineage/Dockerfile")


@pytest.mark.parametrize("words", [["--from", "dev"], ["--version", "abc", "--source", "."]])
def test_options_that_contradict_each_other_are_a_usage_error(checkout, words):
    with pytest.raises(UsageError):
        checkout.deploy("dev", *words)
