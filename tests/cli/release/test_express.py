import json

import pytest

from etl_cli.release.deployed_stage import EXPRESS_IMAGE, read_stage
from etl_core.errors import LakedropError
from etl_local.stage.deployment import LocalStage
from tests.stages import wait_until

SETTINGS = {"transform": "marks:mark"}


@pytest.fixture
def url(closed_port):
    return f"http://127.0.0.1:{closed_port}"


def on_express(name):
    deployed = read_stage(name)
    return deployed.release_in(deployed.express.rollout().image, EXPRESS_IMAGE)


def finding(checkout):
    checks = json.loads(checkout.lakedrop("doctor", "--stage", "dev", "--json").stdout)["checks"]
    return next(check for check in checks if check["check"] == "express lane")


def deploy_new(checkout, mark):
    checkout.write_transform(mark)
    return checkout.deploy("dev")["version"]


@pytest.mark.interop
def test_the_lane_follows_a_deploy_a_promotion_from_a_stage_without_one_and_a_rollback(checkout, url):
    checkout.apply("dev", **SETTINGS)
    checkout.apply("staging", express_url=url, **SETTINGS)
    versions = []
    for mark in ("one", "two"):
        versions.append(deploy_new(checkout, mark))
        checkout.deploy("staging", "--from", "dev")
        assert on_express("staging") == checkout.live("staging") == versions[-1]

    checkout.deploy("staging", "--version", versions[0])

    assert on_express("staging") == checkout.live("staging") == versions[0]
    images = [checkout.image(f"registry.test/{name}/etl-express:{versions[0]}") for name in ("dev", "staging")]
    assert images[0] == images[1]
    assert "every file runs on Spark" in finding(checkout)["detail"]


@pytest.mark.interop
def test_doctor_tells_a_lane_that_is_unused_from_one_that_holds_files_up(checkout, url):
    checkout.apply("dev", express_url=url, **SETTINGS)
    assert finding(checkout)["warning"]
    first = deploy_new(checkout, "one")
    assert finding(checkout)["detail"] == f"It runs release {first}, as the trigger does."

    second = deploy_new(checkout, "two")
    deployed = read_stage("dev")
    deployed.express.move_to(deployed.image(EXPRESS_IMAGE, first))
    assert not finding(checkout)["ok"]
    assert f"runs release {first} and the trigger runs {second}" in finding(checkout)["detail"]


def test_the_trigger_stays_when_the_lane_cannot_be_moved(checkout, url):
    checkout.apply("dev", express_url=url, **SETTINGS)
    first = deploy_new(checkout, "one")
    checkout.cloud.faults.fail("run.services.patch", 403)

    with pytest.raises(LakedropError, match="dev-etl-express"):
        deploy_new(checkout, "two")

    assert on_express("dev") == checkout.live("dev") == first


@pytest.mark.interop
def test_a_deployed_stage_loads_a_small_file_on_the_lane(checkout, url):
    stage = checkout.apply("dev", express_url=url, engine="auto")

    def files():
        return json.loads(checkout.lakedrop("status", "--stage", "dev", "--json").stdout)["files"]

    with LocalStage(checkout.cloud, stage):
        checkout.deploy("dev")
        checkout.bucket(stage.raw_bucket).blob("input/a.json").upload_from_string('{"n": 1}')
        wait_until(lambda: [file["state"] for file in files()] == ["loaded"])

    assert [(file["engine"], file["rows"]) for file in files()] == [("express", 1)]
