"""The make targets, on a stage that uses no provider and whose "bucket" is a file."""

import json
import shutil
import subprocess

import pytest

from etl_cli.scaffold.project_files import write_project
from tests.programs import ROOT
from tests.terraform.offline import offline_environment

FILES = {
    "stages/dev/stage.tf": """
        terraform {
          backend "local" { path = "../../../bucket.tfstate" }
        }
        module "stage" { source = "../../stage" }
    """,
    "stage/main.tf": 'module "bootstrap" { source = "../bootstrap" }\nresource "terraform_data" "pipeline" {}',
    "bootstrap/main.tf": 'resource "terraform_data" "state_bucket" {}',
}


@pytest.fixture(params=["repository", "project"])
def make(request, tmp_path):
    makefile = ROOT / "terraform/targets.mk"
    if request.param == "project":
        write_project(tmp_path, feeds=None)
        shutil.rmtree(tmp_path / "terraform")
        makefile = "Makefile"
    for name, text in FILES.items():
        path = tmp_path / "terraform" / name
        path.parent.mkdir(parents=True)
        path.write_text(text)
    environment = offline_environment(tmp_path)

    def run(*words, answer=""):
        command = ["make", "--file", makefile, *words]
        return subprocess.run(command, cwd=tmp_path, env=environment, input=answer, capture_output=True, text=True)

    return run


def test_bootstrap_moves_its_state_into_the_backend_and_apply_adds_the_rest(make, tmp_path):
    def stored():
        return {resource["name"] for resource in json.loads((tmp_path / "bucket.tfstate").read_text())["resources"]}

    assert make("bootstrap", "STAGE=dev", "ARGS=-auto-approve", answer="yes\n").returncode == 0
    assert stored() == {"state_bucket"}
    assert "1 to add" in make("plan", "STAGE=dev").stdout
    assert make("apply", "STAGE=dev", answer="yes\n").returncode == 0
    assert stored() == {"state_bucket", "pipeline"}


def test_a_bootstrap_that_is_declined_leaves_the_real_backend_in_place(make, tmp_path):
    assert make("bootstrap", "STAGE=dev", answer="no\n").returncode != 0
    assert not list(tmp_path.rglob("*_override.tf"))


@pytest.mark.parametrize("stage", ["", "qa", "dev; touch ran"])
def test_an_unknown_stage_is_refused_with_the_known_ones(make, tmp_path, stage):
    done = make("apply", f"STAGE={stage}")

    assert done.returncode != 0
    assert "as one of: dev" in done.stderr
    assert not (tmp_path / "ran").exists()
