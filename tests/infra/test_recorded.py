"""Each example's preview, as a file that a reviewer can read in a diff."""

import re
from pathlib import Path

import pytest

from tests.support.user import REPOSITORY

pytestmark = pytest.mark.recorded
# These follow every change to the source.
DIGEST = re.compile(r"\b[0-9a-f]{32}([0-9a-f]{32})?\b")


@pytest.mark.parametrize("example", ["gcp-t4", "azure-a100"])
def test_the_previews_of_the_examples(cli, recorded, example):
    recorded(f"stacks/{example}/preview.txt", DIGEST.sub("HASH", cli("preview", REPOSITORY / "stacks" / example).out))


@pytest.mark.parametrize("example", ["gcp-t4", "azure-a100"])
def test_the_terraform_of_the_examples(cli, recorded, monkeypatch, example):
    monkeypatch.setenv("TRAINCTL_OWNER", "you")
    cli("export", REPOSITORY / "stacks" / example, "--to", "terraform", "-o", "out")
    text = "\n".join(f"# ---- {path.name}\n{path.read_text()}" for path in sorted(Path("out").glob("*.tf")))
    recorded(f"tests/infra/recorded/{example}.tf.txt", DIGEST.sub("HASH", text))


def test_the_cloud_init_of_a_node(cli, recorded):
    cli("export", REPOSITORY / "stacks/gcp-t4", "--to", "terraform", "-o", "out")
    text = Path("out/files/cloud-init.yaml.tftpl").read_text().partition("  - path: /opt/trainctl/boot/")[0]
    recorded("tests/infra/recorded/cloud-init.txt", DIGEST.sub("HASH", text))
