"""Each example's preview, as a file that a reviewer can read in a diff."""

import json
import re

import pytest

from tests.support.user import REPOSITORY

pytestmark = pytest.mark.recorded
# These follow every change to the source.
DIGEST = re.compile(r"\b[0-9a-f]{32}([0-9a-f]{32})?\b")


def test_the_preview_and_cloud_init_of_the_digits(cli, recorded):
    arguments = ("preview", REPOSITORY / "stacks/digits", "--cloud", "gcp")
    recorded("tests/infra/recorded/gcp.txt", DIGEST.sub("HASH", cli(*arguments).out))
    resources = cli(*arguments, "--json").json()["resources"]
    recorded("tests/infra/recorded/gcp.json", DIGEST.sub("HASH", json.dumps(resources, indent=1)) + "\n")
