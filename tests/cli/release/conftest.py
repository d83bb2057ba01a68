"""A checkout whose stages dev and staging are on a local cloud, with real Terraform and a stand-in for Docker."""

import json
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from etl_cli.main import app
from etl_cli.release.deployed_stage import read_stage
from etl_core.config.settings import Settings
from etl_core.gcp.clients import ENDPOINT_VARIABLE
from etl_local.google.cloud import LocalCloud
from etl_local.stage.deployment import local_stage, provision
from tests.cli.release import docker
from tests.permissions import enforcing
from tests.terraform.offline import offline_environment


class Checkout:
    def __init__(self, folder, cloud):
        self.folder = folder
        self.cloud = cloud
        self.docker = folder / "docker"
        self.stages = {}

    def apply(self, name, lineage_service_url=None, express_url="", **settings):
        """Leaves the cloud and Terraform's state as `make apply` would."""
        stage = replace(local_stage("first-image", Settings(**settings)), prefix=name, express_url=express_url)
        if name not in self.stages:
            provision(self.cloud, stage)
        self.stages[name] = stage
        environment = {variable: value for variable, value in stage.environment().items() if variable != "RELEASE"}
        outputs = {"format": 1, "environment": environment, "registry": f"registry.test/{name}"}
        self.write_outputs(name, outputs | {"lineage_service_url": lineage_service_url})
        return stage

    def write_outputs(self, name, outputs):
        folder = self.folder / "terraform/stages" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "stage.tf").write_text("terraform {}\n")
        types = {key: ["map", "string"] if key == "environment" else "string" for key in outputs}
        types |= {"format": "number"} if outputs else {}
        state = {"version": 4, "outputs": {"stage": {"value": outputs, "type": ["object", types]}} if outputs else {}}
        (folder / "terraform.tfstate").write_text(json.dumps(state))

    def write_transform(self, mark):
        body = f"def mark(rows):\n    return rows.withColumn('mark', lit({mark!r}))\n"
        (self.folder / "marks.py").write_text(f"from pyspark.sql.functions import lit\n{body}")

    def lakedrop(self, *words):
        caller = self.cloud.google_as("deploy" if words[0] == "deploy" else "operators")
        return CliRunner().invoke(app, words, env={ENDPOINT_VARIABLE: caller.endpoint}, catch_exceptions=False)

    def deploy(self, name, *words):
        result = self.lakedrop("deploy", "--stage", name, "--json", *words)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    def live(self, name):
        deployed = read_stage(name)
        return deployed.release_in(deployed.trigger.rollout().image)

    def image(self, image):
        return json.loads(docker.stored(self.docker, "registry", image).read_text())

    def bucket(self, name):
        return self.cloud.google.storage().bucket(name)

    def service(self, name):
        return self.cloud.google.call("run", "GET", f"v2/{self.stages[name].location}/services/{name}-etl-trigger")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for place in ("engine", "registry", "bin"):
        (tmp_path / "docker" / place).mkdir(parents=True)
    program = tmp_path / "docker/bin/docker"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "{docker.__file__}" "$@"\n')
    program.chmod(0o755)
    with LocalCloud(tmp_path / "cloud") as cloud, enforcing(cloud):
        environment = offline_environment(tmp_path)
        environment |= {"DOCKER_CONFIG": str(tmp_path / "docker"), ENDPOINT_VARIABLE: cloud.endpoint}
        for variable, value in environment.items():
            if variable == "PATH":
                monkeypatch.setenv("PATH", f"{program.parent}:{value.partition(':')[0]}", prepend=":")
            else:
                monkeypatch.setenv(variable, value)
        monkeypatch.chdir(tmp_path)
        yield Checkout(tmp_path, cloud)
