"""`up -- ARGS`, and what a new run's `setup` depends on."""

import subprocess
from types import SimpleNamespace

import pytest

from tests.support.jobs import job
from tests.support.user import write_files
from trainctl.agent.runtime.setup_digest import setup_digest
from trainctl.errors import UsageError
from trainctl.launch.arguments import with_arguments
from trainctl.spec.load import load_spec
from trainctl.system.progress import Progress

WORDS = ["--name", "a b", "$(id) 'q'", ""]
SHOW = "printf '[%s]'"
PREPARING = {
    "prepare.py": "import os\nfrom text import (\n    tokens,\n)",
    "text/__init__.py": "",
    "text/tokens.py": "import os\nsize, words = os.environ['SIZE'], open('words.txt')",
    "words.txt": "",
}


def with_words(run):
    return with_arguments(load_spec({"run": run}, [], None), WORDS, Progress()).spec.run


@pytest.mark.parametrize(
    "run",
    [
        SHOW,
        f"cd . && {SHOW}\n",
        "printf \\\n  '[%s]'",
        f'{SHOW} "$@" | cat',
        f'# a | note\ntrue\n{SHOW} "$@"',
        f"X='#|' {SHOW}",
    ],
)
def test_each_argument_arrives_as_one_word(run):
    assert subprocess.check_output(["bash", "-c", with_words(run)], text=True) == "".join(f"[{word}]" for word in WORDS)


@pytest.mark.parametrize("run", ["python a.py | tee log", "python a.py  # first try", "python a.py &", "(python a.py)"])
def test_arguments_that_would_miss_the_script_are_refused(run):
    with pytest.raises(UsageError, match="would not reach the script"):
        with_words(run)


@pytest.mark.parametrize(
    ("setup", "changed", "repeats"),
    [
        ("pip install -r deps/base.txt", "deps/more.txt", True),
        ("bash install.sh", "deps/base.txt", True),
        ("bash install.sh", "train.py", False),
        ("pip install -e .", "train.py", False),
        ("pip install -e .", "pyproject.toml", True),
        ("pip install .", "train.py", True),
        (". venv/bin/activate  # for train.py", "train.py", False),
        ("make", "train.py", True),
        ("python prepare.py", "text/tokens.py", True),
        ("python prepare.py", "text/__init__.py", True),
        ("python prepare.py", "words.txt", True),
        ("python prepare.py", "train.py", False),
        ("python -m prepare", "text/tokens.py", True),
        ("python -m pip install -e .", "train.py", False),
    ],
)
def test_setup_is_repeated_when_a_file_that_it_reads_has_changed(tmp_path, setup, changed, repeats):
    files = {"deps/base.txt": "-r more.txt", "deps/more.txt": "", "install.sh": "pip install -r deps/base.txt"}
    write_files(tmp_path, files | PREPARING | {"train.py": "", "pyproject.toml": ""})
    node = SimpleNamespace(job=job(setup=setup), secrets={}, folder=tmp_path)
    before = setup_digest(node, tmp_path)
    write_files(tmp_path, {changed: "changed"})
    assert (setup_digest(node, tmp_path) != before) == repeats


@pytest.mark.parametrize(("variable", "repeats"), [("SIZE", True), ("LR", False)])
def test_setup_is_repeated_when_a_variable_that_its_python_code_reads_has_changed(tmp_path, variable, repeats):
    write_files(tmp_path, PREPARING)
    jobs = [job(setup="python prepare.py", env={variable: value}) for value in "12"]
    first, second = (setup_digest(SimpleNamespace(job=one, secrets={}, folder=tmp_path), tmp_path) for one in jobs)
    assert (first != second) == repeats


def test_the_command_line_passes_them_on_and_a_model_is_registered_from_the_checkpoint(user):
    user.spec('echo -n "$@" > $TRAINCTL_CHECKPOINT_DIR/ckpt.pt')
    user.run("up", "--", "--json", "-y")
    user.run("model", "register", "alice-project", "ckpt.pt", "--name", "net")
    user.run("model", "download", "net", "-o", "fetched")
    assert (user.folder / "fetched/ckpt.pt").read_text() == "--json -y"
