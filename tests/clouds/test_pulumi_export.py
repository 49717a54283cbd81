"""A team's own Pulumi, with no trainctl installed, brings a run up."""

import shutil
import subprocess
import sysconfig
import venv

import pytest

from tests.simcloud.azure.access import TENANT, USER
from tests.support.clouds import SIMULATED, UNBAKED, on, on_azure
from tests.support.user import REPOSITORY
from tests.support.waiting import until

pytestmark = pytest.mark.long

TEXT = "${x} $$ {y} \\n é"


def pulumi_in(folder, user, **settings):
    venv.create(python := folder.with_suffix(".venv"), symlinks=True)
    # A folder named in a .pth file has its own .pth files ignored, and the checkout is installed through one.
    next(python.glob("lib/*/site-packages")).joinpath("sdk.pth").write_text(sysconfig.get_path("purelib"))
    assert subprocess.run([python / "bin/python", "-c", "import trainctl"], capture_output=True).returncode
    env = user.env | {
        "PULUMI_BACKEND_URL": f"file://{python}",
        "PULUMI_CONFIG_PASSPHRASE": "the team's",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_PYTHON_CMD": str(python / "bin/python"),
    }

    def pulumi(*arguments):
        result = subprocess.run(
            ["pulumi", "--non-interactive", *arguments], cwd=folder, env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    pulumi("stack", "init", "dev")
    pulumi("config", "set-all", *(f"--plaintext={name}={value}" for name, value in settings.items()))
    return pulumi


def account(cloud):
    if cloud.name == "gcp":
        return {"project": cloud.project}
    return {"subscription_id": cloud.subscription, "tenant_id": TENANT, "principal_id": USER}


@on(*SIMULATED, with_workspace=False)
def test_the_export_comes_up_in_a_new_account_trains_and_removes_itself(user, cloud, tmp_path):
    shutil.copytree(REPOSITORY / "stacks/digits", user.folder, dirs_exist_ok=True)
    command = 'run=echo "$TEXT $TOKEN ${#TOKEN}"; torchrun train.py --epochs 2'
    options = ["--cloud", cloud.name, "--set", command, "--set", f"env.TEXT={TEXT}", "--set", "secrets=TOKEN"]
    user.env["TOKEN"] = "s3cr3t-value"
    user.run("export", "--to", "pulumi", "-o", tmp_path / "out", *options)
    pulumi = pulumi_in(tmp_path / "out", user, **account(cloud))
    pulumi("up", "--yes", "--skip-preview")
    run_id = pulumi("stack", "output", "run_id")
    pulumi("preview", "--expect-no-changes")

    until(lambda: not cloud.billing())
    assert user.json("status", run_id)["state"] == "succeeded"
    assert f"{TEXT} *** 12" in user.logs(run_id)
    assert "model.pt" in user.download(run_id)
    user.run("destroy", run_id)
    files = [
        path for top in tmp_path.glob("out*") for path in top.rglob("*") if path.is_file() and "bin" not in path.parts
    ]
    assert not any(b"s3cr3t-value" in path.read_bytes() for path in files)


@on_azure
def test_an_export_boots_a_baked_image_in_the_workspace_that_exists(user, cloud, tmp_path):
    user.spec("python -c 'import torch'")
    user.run("export", "--to", "pulumi", "-o", tmp_path / "out", "--baked")
    shown = user.json("workspace", "show", "--cloud", "azure")
    principals = {name: shown[name] for name in ("node_principal", "watchdog_principal")}
    pulumi = pulumi_in(tmp_path / "out", user, **principals)
    pulumi("up", "--yes", "--skip-preview")
    assert user.json("wait", pulumi("stack", "output", "run_id"))["image"] in cloud.baked


@on("gcp", with_workspace=False)
def test_trainctl_launches_into_a_workspace_from_the_teams_own_program(user, cloud, tmp_path):
    shutil.copytree(REPOSITORY / "stacks/own-program", tmp_path / "own")
    shutil.copytree(REPOSITORY / "infra/trainctl_infra", tmp_path / "own/trainctl_infra")
    pulumi_in(tmp_path / "own", user, project=cloud.project)("up", "--yes", "--skip-preview")
    theirs = dict(cloud.resources)
    assert any(grant["bucket"].endswith("-datasets") for grant in cloud.of_kind("BucketIAMMember").values())

    user.workspace(gcp={"external": True})
    user.spec("true", boot_image=UNBAKED)
    user.up()
    user.run("workspace", "destroy", "--purge", "--yes")
    assert cloud.resources == theirs
