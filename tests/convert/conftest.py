import textwrap
from pathlib import Path

import pytest
import yaml


@pytest.fixture
def convert(cli):
    """Converts a file's text. Returns the spec, which `validate` has accepted, and the notes."""

    def run(text, *options):
        Path("job.yaml").write_text(textwrap.dedent(text))
        result = cli("convert", "job.yaml")
        Path("spec.yaml").write_text(result.out)
        cli("validate", *options)
        return yaml.safe_load(result.out), result.err

    return run


@pytest.fixture
def refusal(cli):
    def run(text):
        Path("job.yaml").write_text(textwrap.dedent(text))
        result = cli("convert", "job.yaml", code=2)
        assert result.out == ""
        return result.err

    return run


@pytest.fixture
def launch(user):
    """Converts a file's text and runs the spec on `local`. Returns the run's status."""

    def run(text, *options, code=0):
        (user.folder / "job.yaml").write_text(textwrap.dedent(text))
        (user.folder / "spec.yaml").write_text(user.run("convert", "job.yaml").out)
        return user.up("--cloud", "local", *options, code=code)

    return run
