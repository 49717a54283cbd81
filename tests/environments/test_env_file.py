"""`env_file`, and what `resume` does about files that have changed since the launch."""

import gzip
from pathlib import Path

import pytest

from tests.support.user import write_files
from trainctl.spec.load import load_spec


def test_its_values_reach_the_job_as_secrets_and_a_resumed_run_too(user):
    script = 'test "$TOKEN" = "$(printf hunter%s 2)" && test ! -e .env && echo $TOKEN $MODE'
    user.spec(script, {".env": "TOKEN=hunter2\nMODE=from-file\n"}, env_file=".env", env={"MODE": "from-spec"})
    run = user.up()["id"]
    assert user.logs() == ["*** from-spec"]
    for path in filter(Path.is_file, (user.home / "bucket").rglob("*")):
        assert b"hunter2" not in (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())

    assert "have changed" not in user.run("resume", run, "--yes").err
    (user.folder / ".env").rename(user.folder / "moved")
    said = " ".join(user.run("resume", run, "--yes", code=2).err.split())
    assert "--set env_file=PATH" in said
    assert f"'resume' runs the old ones. For the new ones, use 'trainctl up --resume-from {run}'" in said
    user.run("resume", run, "--yes", "--set", "env_file=moved")


def test_a_resumed_run_can_be_resumed_with_no_false_warning(user):
    user.spec("true", {"src/a.py": "", "data/a.csv": ""}, workdir="src", inputs={"data": "data"})
    user.up()
    again = user.json("resume", "--yes")["id"]
    assert "have changed" not in user.run("resume", again, "--yes").err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_is_read_as_people_save_it(cli, encoding):
    text = "A=plain # note\r\n\r\nexport B='two words'\r\nC = \"x\r\ny\"\r\nEMPTY=\r\n"
    write_files(Path(), {"spec.yaml": "run: x\nenv_file: .env", ".env": text.encode(encoding)})
    spec = load_spec(Path("spec.yaml"), (), None).spec
    assert (spec.secret_values, spec.env) == ({"A": "plain", "B": "two words", "C": "x\ny"}, {"EMPTY": ""})
    assert "two words" not in cli("preview", "--json").out + repr(spec)


@pytest.mark.parametrize("line", ["TOKEN hunter2", "hunter2", "TOKEN='hunter2", "NODE_RANK=hunter2"])
def test_a_faulty_line_is_named_and_not_shown(cli, line):
    write_files(Path(), {"spec.yaml": "run: x\nenv_file: .env", ".env": f"A=first\n\n{line}\n"})
    message = cli("validate", code=2).err
    assert message.startswith(".env:3: ")
    assert "hunter2" not in message
