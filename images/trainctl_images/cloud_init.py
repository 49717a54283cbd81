"""Renders a node's cloud-init. None of a user's text is in it: the agent reads that from the bucket."""

import dataclasses
import json
from dataclasses import dataclass
from importlib import resources

import jinja2


@dataclass(frozen=True)
class NodeConfig:
    """All that a node needs to find its run."""

    cloud: str
    bucket: str
    run: str
    group: str
    agent_key: str
    agent_sha256: str
    lease_key: str
    boot_failures_key: str
    patience: float
    """For how many seconds refusals are retried. A new grant takes minutes to work."""


def render_cloud_init(config: NodeConfig) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
    )
    return templates.get_template("cloud-init.yaml.j2").render(
        config=json.dumps({"format": 1, **dataclasses.asdict(config)}, indent=2),
        bootstrap=resources.files(__package__).joinpath("bootstrap.py").read_text("utf-8"),
    )
