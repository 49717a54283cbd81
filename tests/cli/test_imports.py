"""What is loaded decides how soon a command starts, and what a job's environment must have."""

import re
import subprocess

import pytest

from tests.support.user import REPOSITORY

HEAVY = re.compile(r"(?m)\| +(pulumi\w*|grpc|google|azure|torch|optuna)(\.|$)")


def heavy_imports(user, *arguments):
    user.env["PYTHONPROFILEIMPORTTIME"] = "1"
    return {match[1] for match in HEAVY.finditer(user.run(*arguments).err)}


@pytest.mark.parametrize("arguments", [["--help"], ["validate", "--cloud", "gcp"], ["ls"]], ids=" ".join)
def test_quick_commands_import_no_pulumi_cloud_sdk_or_torch(user, arguments):
    user.spec("true")
    assert heavy_imports(user, *arguments) == set()


def test_a_preview_is_seen_to_import_pulumi_and_needs_no_engine(user):
    user.spec("true")
    user.env["PATH"] = ""
    assert "pulumi_gcp" in heavy_imports(user, "preview", "--cloud", "gcp")


def test_the_package_imports_with_the_standard_library_alone(software):
    code = "import trainctl; print(trainctl.__version__)"
    assert subprocess.check_output([software.python, "-S", "-c", code], cwd=REPOSITORY / "launcher").strip()
