import re
import shutil
import subprocess

import pytest

from tests.programs import ROOT, conda_forge
from tests.terraform.offline import MOCK, require_mocks

MODULES = sorted(f"modules/{path.name}" for path in (ROOT / "terraform/modules").iterdir())


def test_the_files_are_formatted(terraform):
    assert terraform.run(".", "terraform", "fmt", "-check", "-diff", "-recursive") == ""


def test_tflint_finds_nothing(terraform):
    rules = ("terraform_documented_variables", "terraform_documented_outputs", "terraform_naming_convention")
    assert terraform.run(".", "tflint", "--recursive", *(f"--enable-rule={rule}" for rule in rules)) == ""


@pytest.mark.parametrize("module", MODULES)
def test_a_module_is_valid_and_passes_its_own_tests(terraform, module):
    printed = terraform.test(module)

    assert "Success!" in printed
    assert " 0 passed" not in printed
    assert "Warning" not in terraform.run(module, "terraform", "validate", "-no-color")


@pytest.mark.parametrize(
    "text",
    ['run "a" {}', f"# {MOCK}", f"/*\n{MOCK}*/", MOCK + 'provider "google" { alias = "real" }'],
    ids=["no mock", "line comment", "block comment", "second provider"],
)
def test_a_terraform_test_that_could_reach_google_is_not_run(tmp_path, text):
    shutil.copy(ROOT / "terraform/modules/bucket/versions.tf", tmp_path)
    (tmp_path / "a.tftest.hcl").write_text(text)

    with pytest.raises(RuntimeError, match="must start with"):
        require_mocks(tmp_path)


def test_a_root_on_which_the_mock_would_not_take_hold_is_not_run(tmp_path):
    (tmp_path / "main.tf").write_text('module "stage" { source = "../stage" }')
    (tmp_path / "a.tftest.hcl").write_text(MOCK)

    with pytest.raises(RuntimeError, match="required_providers"):
        require_mocks(tmp_path)


def test_every_provider_of_a_root_must_be_mocked(tmp_path):
    shutil.copy(ROOT / "terraform/modules/stage/versions.tf", tmp_path)
    (tmp_path / "a.tftest.hcl").write_text(MOCK)

    with pytest.raises(RuntimeError, match='mock_provider "time"'):
        require_mocks(tmp_path)


def test_actionlint_finds_nothing_in_the_workflows():
    programs = conda_forge("workflow-lint", "actionlint", "shellcheck") / "bin"
    workflows = sorted((ROOT / ".github/workflows").glob("*.yml"))
    command = [programs / "actionlint", f"-shellcheck={programs / 'shellcheck'}", *workflows]

    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert workflows
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_ci_builds_every_image():
    built = re.findall(r"docker build --file (\S+)", (ROOT / ".github/workflows/ci.yml").read_text())

    assert {ROOT / path for path in built} == set(ROOT.glob("services/*/Dockerfile"))


def test_every_stage_names_its_project_as_the_one_to_bill():
    provider = r'provider "google" {\s+billing_project += local.project\s+user_project_override = true'

    assert [bool(re.search(provider, path.read_text())) for path in ROOT.glob("terraform/stages/*/*.tf")] == [True] * 3
