"""Files of dependencies as repositories write them: what the image gets, what the nodes get, and what is refused."""

from pathlib import Path

import pytest
import yaml

from tests.support.user import write_files
from trainctl.spec.load import load_spec
from trainctl_images.recipe import FOLDER

PROJECT = '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["timm>=1"]\n'
BACKEND = '[build-system]\nrequires = ["hatchling"]\n'
CONDA = """
    name: mine
    prefix: /home/me/miniconda3/envs/mine
    channels: [conda-forge]
    dependencies:
      - python=3.10
      - pip:
          - -r requirements.txt
          - -e .
"""


def write(boot_image, files=(), **fields):
    spec = {"cloud": "gcp", "run": "true", "boot_image": boot_image, **fields}
    write_files(Path(), {"spec.yaml": yaml.safe_dump(spec), **dict(files)})


@pytest.fixture
def read(cli):
    def run(*arguments, **fields):
        write(*arguments, **fields)
        loaded = load_spec(Path("spec.yaml"), (), None)
        loaded.raise_faults(())
        return loaded.dependencies

    return run


@pytest.fixture
def recipe(cli):
    def run(*arguments):
        write(*arguments)
        files = cli("preview", "--json").json()["recipe"]["files"]
        return {path.removeprefix(f"{FOLDER}/"): text for path, text in files.items()}

    return run


def test_included_files_are_read_in_however_they_are_saved(read):
    files = {
        "reqs/train.txt": "\ufeff-r base.txt\r\n--constraint=../pins.txt\r\ntimm==1 \\\r\n  --hash=sha256:ab  # x\r\n",
        "reqs/base.txt": "einops\n-r train.txt\n".encode("utf-16"),
        "pins.txt": "numpy<2\n",
    }
    wanted = read({"pip": "reqs/train.txt"}, files)
    assert (wanted.requirements, wanted.constraints) == ("einops\ntimm==1 --hash=sha256:ab\n", "numpy<2\n")


@pytest.mark.parametrize(
    ("line", "for_image", "on_node"),
    [
        ("-e .", "timm\n", "-e .\n"),
        ("--editable=.[train]", "timm\n", "-e '.[train]'\n"),
        (
            "wheels/x-1-py3-none-any.whl ; os_name == 'posix'",
            "timm\n",
            "./wheels/x-1-py3-none-any.whl ; os_name == 'posix'\n",
        ),
        ("x @ file:wheels/x-1-py3-none-any.whl", "timm\n", "./wheels/x-1-py3-none-any.whl\n"),
        ("-f ./wheels", "", "timm\n-f ./wheels\n"),
        ("git+https://${TOKEN}@example.org/a.git", "timm\n", "git+https://${TOKEN}@example.org/a.git\n"),
        ("-i https://me:${TOKEN}@example.org", "", "timm\n-i https://me:${TOKEN}@example.org\n"),
        ("a @ git+https://example.org/a.git@v1", "timm\na @ git+https://example.org/a.git@v1\n", ""),
    ],
)
def test_what_needs_the_workdir_or_a_secret_is_left_to_the_nodes(read, line, for_image, on_node):
    files = {"reqs/all.txt": f"timm\n{line}\n", "setup.py": "", "wheels/x-1-py3-none-any.whl": ""}
    wanted = read({"pip": "reqs/all.txt"}, files, secrets=["TOKEN"])
    assert (wanted.requirements, wanted.on_node) == (for_image, on_node)


@pytest.mark.parametrize(
    ("boot_image", "text", "cause"),
    [
        ({"pip": "file"}, "git+https://hunter2@example.org/a.git", "a password or a token"),
        ({"pip": "file"}, "https://example.org/a.whl?private_token=hunter2", "a password or a token"),
        ({"pip": "file"}, "-i https://${USER}:hunter2@example.org", "a password or a token"),
        ({"conda": "file"}, "{channels: ['https://me:hunter2@example.org'], dependencies: [a]}", "a password"),
        ({"pip": "file"}, "git+ssh://git@example.org/a.git", "needs your SSH key"),
        ({"pip": "file"}, "git+https://${TOKEN}@example.org/a.git", "needs TOKEN"),
        ({"pip": "file"}, "-f ./wheels", "there is no './wheels'"),
        ({"pip": "file"}, "-e ..", "outside the workdir"),
        ({"pip": "file"}, "six @ file:///croot/six_1/work", "pip list --format=freeze"),
        ({"pip": "file"}, "numpy=1.26=py311_0", "no requirement of pip's"),
        ({"pip": "environment.yml"}, CONDA, "Give it as boot_image.conda"),
        ({"conda": "file"}, "timm\neinops", "as boot_image.pip"),
        ({"conda": "file", "python": "3.11"}, "dependencies: [python=3.10]", "Remove one"),
        ({"pip": "pyproject.toml", "python": "3.10"}, PROJECT, "needs Python >=3.11"),
        ({"pip": "pyproject.toml"}, PROJECT + "[tool.uv.sources]\ntimm = {path = 'x'}", "give 'uv.lock'"),
        ({"pip": "pyproject.toml"}, "[tool.ruff]", "no [project] table"),
        ({"pip": "pyproject.toml"}, "[project", "not valid TOML"),
        ({"pip": "uv.lock"}, "", "Run 'uv lock'"),
        ({"python": "2.7"}, "", "from 3.8 on"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(cli, boot_image, text, cause):
    write(boot_image, {boot_image.get("pip", "file"): text})
    message = cli("validate", code=2).err
    assert cause in message
    assert "hunter2" not in message


def test_a_local_run_that_sets_the_requirements_aside_is_only_warned(cli):
    write({"pip": ["git+ssh://git@example.org/a.git"]}, cloud="local")
    said = " ".join(cli("validate").err.split())
    assert "A cloud would refuse this" in said
    assert "boot_image.local: true" in said
    cli("validate", "--set", "boot_image.local=true", code=2)


@pytest.mark.parametrize("rule", ["wheels/", "*.whl"])
def test_wheels_that_git_ignores_are_refused_before_a_launch(cli, rule):
    write({"pip": ["-f wheels", "x"]}, {"wheels/x-1-py3-none-any.whl": "", ".gitignore": rule})
    assert "to .trainctlignore" in cli("preview", code=2).err


@pytest.mark.parametrize(("system", "gets_default"), [("darwin", True), ("linux", False)])
def test_a_torch_for_another_system_does_not_replace_the_default(recipe, system, gets_default):
    script = recipe({"pip": [f'torch==2.2.2; sys_platform == "{system}"']})["recipe.sh"]
    assert ("torch==2.13.0" in script) == gets_default


def test_a_project_gives_its_dependencies_to_the_image_and_itself_to_the_nodes(read):
    wanted = read({"pip": "pyproject.toml"}, {"pyproject.toml": PROJECT})
    assert (wanted.python, wanted.requirements, wanted.on_node) == (">=3.11", "timm>=1\n", "")
    wanted = read({"pip": "pyproject.toml"}, {"pyproject.toml": PROJECT + BACKEND, ".python-version": "3.13\r\n"})
    assert (wanted.python, wanted.requirements, wanted.on_node) == ("3.13", "timm>=1\n", "-e .\n")


def test_a_conda_file_loses_its_authors_paths_and_gets_no_default_torch(recipe):
    files = recipe({"conda": "environment.yml"}, {"environment.yml": CONDA, "requirements.txt": "timm", "setup.py": ""})
    assert yaml.safe_load(files["environment.yml"]) == {
        "channels": ["conda-forge"],
        "dependencies": ["python=3.10", "pip"],
    }
    assert files["requirements.txt"] == "timm\n"
    assert "torch==" not in files["recipe.sh"]
