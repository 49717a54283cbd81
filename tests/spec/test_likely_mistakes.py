"""Specs and workdirs that are valid, and will not do what their author expects."""

from pathlib import Path

import pytest

from tests.packaging.test_workdir import git, taken
from tests.support.user import write_files
from trainctl.agent.health.ignored_files import ignored_file_advice

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def said(cli, spec, files):
    write_files(Path(), {"spec.yaml": spec, "train.py": "", **files})
    return " ".join(cli("preview").err.split())


@pytest.mark.parametrize(
    ("spec", "files", "warning"),
    [
        ("run: x\nenv: {OUT: $TRAINCTL_OUTPUT_DIR/model}", {}, "begin 'run' with 'export OUT=...'"),
        ("run: x\nenv: {CACHE: ~/cache}", {}, "env.CACHE arrives exactly as typed"),
        ("run: x\nenv: {HF_TOKEN: }", {}, "arrives empty. To pass on your own value, list it in 'secrets'"),
        ("run: test ${SKYPILOT_NODE_RANK} = 0", {}, "Use $NODE_RANK."),
        ("run: python trian.py", {}, "Did you mean 'train.py'?"),
        ("run: A=1 torchrun --nnodes 2 src/x.py", {}, "starts src/x.py, which is not in the workdir"),
        ("run: python bad.py", {"bad.py": "\nprint(1"}, "(line 2)"),
        ("run: python train.py", {".gitignore": "train.py"}, "Add the line '!train.py' to .trainctlignore"),
        ("run: x", {".env": "HF_TOKEN=abc".encode("utf-16")}, "Add 'env_file: .env'"),
        ("run: x\nenv_file: .env", {".env": "DEBUG=1"}, "the short value of DEBUG"),
        ("run: x", {"model.bin": POINTER}, "'model.bin' is a Git LFS pointer"),
        ("run: x", {".skyignore": "data"}, "Copy it to .trainctlignore"),
    ],
)
def test_it_is_warned_of(cli, spec, files, warning):
    assert warning in said(cli, spec, files)


@pytest.mark.parametrize(
    ("spec", "files"),
    [
        ("run: x\nenv: {EMPTY: '', PRICE: 5$, PATTERN: '^a$'}", {".env.example": "HF_TOKEN=abc", ".env": "KEY=\nA=1"}),
        ("run: cd src && python x.py", {}),
        ("run: python -m pytest x.py", {}),
        ("run: python repo/x.py\nsetup: git clone https://example.org/repo", {}),
        ("run: echo 1 > x.py; python x.py", {}),
        ("run: SKYPILOT_NODE_RANK=$NODE_RANK; echo $SKYPILOT_NODE_RANK", {}),
    ],
)
def test_what_is_in_order_is_not_warned_of(cli, spec, files):
    assert said(cli, spec, files) == ""


def test_a_submodule_that_is_not_checked_out_is_warned_of(cli):
    Path("vendor/lib").mkdir(parents=True)
    assert "'vendor/lib' is a submodule" in said(cli, "run: x", {".gitmodules": '[submodule "a"]\n\tpath = vendor/lib'})


def test_a_plus_means_at_least_and_a_region_belongs_to_the_workspace(cli):
    Path("spec.yaml").write_text("run: x\nresources: {cpus: 8+, memory: 32+}")
    resources = cli("preview", "--json").json()["spec"]["resources"]
    assert (resources["cpus"], resources["memory"]) == (8, "32GB")
    assert "in the workspace file, trainctl.workspace.yaml" in cli("validate", "--set", "region=eastus", code=2).err


def test_a_failure_names_the_ignored_file_that_it_missed(user):
    user.spec("python -c 'open(\"data/a b.csv\")'", {"data/a b.csv": "", ".gitignore": "*.csv"})
    last = user.up(code=1)["failures"][0]["last_lines"][-1]
    assert "Add the line '!data/a b.csv' to .trainctlignore" in last


@pytest.mark.parametrize(
    ("line", "entry"),
    [
        ("cat: ./data/x.csv: No such file or directory", "data/"),
        ("FileNotFoundError: /node/workdir/data/x.csv not found.", "data/"),
        ("ModuleNotFoundError: No module named 'keys'", "keys.py"),
        ("ValueError: the data was not found", None),
        ("loading data/x.csv", None),
    ],
)
def test_only_a_missing_path_that_is_ignored_gets_advice(line, entry):
    advice = ignored_file_advice([line], ["data/", "keys.py"], Path("/node/workdir"))
    assert (advice and advice.split("'!")[1].split("'")[0]) == entry


@pytest.mark.long
def test_the_repository_is_sent_only_if_it_is_named_and_never_with_a_token(tmp_path):
    git(tmp_path, "init")
    git(tmp_path, "remote", "add", "origin", "https://hunter2@example.org/a.git")
    (tmp_path / ".trainctlignore").write_text("!*")
    assert taken(tmp_path) == {".trainctlignore"}
    (tmp_path / ".trainctlignore").write_text("!.git")
    assert taken(tmp_path) & {".git/HEAD", ".git/refs/heads", ".git/config"} == {".git/HEAD", ".git/refs/heads"}
