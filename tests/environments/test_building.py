"""Real environments, built by uv and micromamba from tiny packages, on this machine and on a simulated VM."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.packaging.test_workdir import git
from tests.simcloud.hardware import Hardware
from tests.simcloud.machine import Image, Machine
from tests.simcloud.software import PIP_WHEEL, write_wheel
from tests.support.user import TOOLS, write_files
from tests.support.waiting import until
from trainctl.agent.hosts.vm import VmHost
from trainctl_images.recipe import PYTHON_TOOLS, SCRIPT, Recipe

pytestmark = pytest.mark.long

PYTHON = "{}.{}".format(*sys.version_info)
PROJECT = f"""
    [project]
    name = "mine"
    version = "1"
    requires-python = "=={PYTHON}.*"
    dependencies = ["greeting"]
    [build-system]
    requires = ["hatchling"]
    build-backend = "hatchling.build"
"""


@pytest.fixture
def index(user, tmp_path):
    """The only place from which the user's pip installs."""
    (folder := tmp_path / "index").mkdir()
    (folder / PIP_WHEEL.name).symlink_to(PIP_WHEEL)
    show = "def main():\n    import extra\n    print('the script sees', extra.__name__)"
    write_wheel(folder, "greeting", "1.0", {"greeting.py": f"TEXT = 'one'\n{show}"}, "greet = greeting:main")
    for name, version in (("torch", "2.13.0"), ("numpy", "9"), ("extra", "1")):
        write_wheel(folder, name, version, {f"{name}.py": ""})
    user.env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": f"{folder} {TOOLS / 'wheels'}", "PIP_COMPILE": "0"}
    user.env |= {"PIP_CONFIG_FILE": "/dev/null"}
    return folder


def test_a_rehearsal_builds_once_and_finds_a_missing_package(user, index):
    wanted = {"local": True, "python": PYTHON, "pip": ["greeting"]}
    user.spec("python -c 'import torch'; greet", setup="pip install -q extra", boot_image=wanted)
    user.up()
    assert user.logs()[-1] == "the script sees extra"
    assert "Trying with pip instead of uv." not in user.logs()

    # The caller has yaml, and the first run's `setup` has installed extra.
    user.spec("python -c 'import yaml' || python -c 'import extra'", boot_image=wanted, nodes=2)
    user.up(code=1)
    logs = "\n".join(user.logs())
    assert ["No module named 'yaml'" in logs, "No module named 'extra'" in logs] == [True, True]
    assert "Building the Python environment" not in logs


def test_a_lock_gives_its_versions_and_the_project_is_installed_from_the_workdir(user, index):
    write_files(user.folder, {"pyproject.toml": PROJECT, "src/mine/__init__.py": ""})
    subprocess.run(["uv", "lock", "--quiet", "--offline", "--no-index", "-f", index], cwd=user.folder, check=True)
    lock = user.folder / "uv.lock"
    lock.write_text(lock.read_text().replace(f'registry = "{index}"', 'registry = "https://pypi.org/simple"'))
    write_wheel(index, "greeting", "2.0", {"greeting.py": "TEXT = 'two'"})
    script = "python -c 'import greeting, mine, os; print(greeting.TEXT, os.path.relpath(mine.__file__))'"
    user.spec(script, boot_image={"local": True, "pip": "uv.lock"})
    user.up()
    assert user.logs()[-1] == "one src/mine/__init__.py"


def write_channel(folder):
    """Its python is the tests' own, with pip, as a virtual environment."""
    real = Path(sys.executable).resolve()
    packages = {
        ("python", f"{PYTHON}.0"): {
            "bin/python": real,
            "pyvenv.cfg": f"home = {real.parent}\n",
            f"lib/python{PYTHON}/site-packages/pip.pth": str(PIP_WHEEL),
        },
        ("pip", "24"): {},
        ("tool", "1"): {
            "bin/tool": "#!/bin/sh\necho tool $TOOL_HOME",
            "etc/conda/activate.d/t.sh": "export TOOL_HOME=set",
        },
    }
    (folder / "noarch").mkdir(parents=True)
    listing = {}
    for (name, version), files in packages.items():
        record = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
        listing[archive := f"{name}-{version}-0.tar.bz2"] = record
        with tarfile.open(folder / "noarch" / archive, "w:bz2") as tar:
            for path, content in (
                files | {"info/index.json": json.dumps(record), "info/files": "\n".join(files)}
            ).items():
                info, data = tarfile.TarInfo(path), b"" if isinstance(content, Path) else content.encode()
                info.mode, info.size = 0o755, len(data)
                if isinstance(content, Path):
                    info.type, info.linkname = tarfile.SYMTYPE, str(content)
                tar.addfile(info, io.BytesIO(data))
    (folder / "noarch/repodata.json").write_text(json.dumps({"packages": listing}))
    return folder.as_uri()


def test_a_conda_environment_is_built_and_activated(user, index, tmp_path):
    channel = write_channel(tmp_path / "channel")
    conda = f"channels: ['{channel}', nodefaults]\ndependencies: [tool, {{pip: [greeting]}}]\nvariables: {{MODE: fast}}"
    script = "tool; echo $MODE; python -c 'import greeting; print(greeting.TEXT)'"
    user.spec(script, {"environment.yml": conda}, boot_image={"local": True, "conda": "environment.yml"})
    user.up()
    assert user.logs()[-3:] == ["tool set", "fast", "one"]


def test_a_vm_has_the_chosen_python_and_both_pip_and_uv_install_into_it(software, tmp_path):
    recipe = Recipe("base", python=PYTHON, torch=False, requirements="greeting")
    files = [{"path": path, "content": text} for path, text in recipe.files.items()]
    boot = {"write_files": files, "runcmd": [f"bash {SCRIPT}; echo exit $?"]}
    vm = Machine(tmp_path / "vm", f"#cloud-config\n{json.dumps(boot)}", software, {}, [], Image(10), Hardware())
    try:
        until(lambda: vm.console.exists() and "\nexit " in vm.console.read_text())
    finally:
        vm.power_off()
    assert vm.console.read_text().endswith("exit 0\n")
    assert "Trying with pip instead of uv." not in vm.console.read_text()

    first, second = (f"{name}-1-py3-none-any.whl" for name in ("first", "second"))
    for name in ("first", "second"):
        write_wheel(tmp_path, name, "1", {f"{name}.py": ""})
    host = VmHost({"tools": f"{vm.root}{PYTHON_TOOLS}"}, tmp_path)
    setup = f"pip install -q {first}; uv pip install -q --offline {second}; python -c 'import first, second, greeting'"
    subprocess.run(["bash", "-ec", setup], cwd=tmp_path, env=host.environment(), check=True)
    assert shutil.which("uv", path=host.environment()["PATH"]).startswith(str(vm.root))


def test_a_package_that_takes_its_version_from_git_installs(user, index):
    project = (
        '[build-system]\nrequires = ["setuptools", "setuptools-scm"]\n[project]\nname = "m"\ndynamic = ["version"]'
    )
    script = f"uv pip install --no-index -f {TOOLS / 'wheels'} --target t .; ls t; echo $TRAINCTL_GIT_COMMIT"
    user.spec(script, {"pyproject.toml": f"{project}\n[tool.setuptools_scm]", "m.py": ""})
    for command in (["init"], ["add", "."], ["commit", "-m", "first"], ["tag", "v1.2.3"]):
        git(user.folder, *command)
    user.up()
    assert "m-1.2.3.dist-info" in user.logs()
    assert user.logs()[-1] == git(user.folder, "rev-parse", "HEAD").strip()
