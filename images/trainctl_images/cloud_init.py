"""Renders cloud-init. Of a spec, only `boot_image` goes into it: the agent reads the rest from the bucket."""

import dataclasses
import json
from dataclasses import dataclass

from trainctl_images.recipe import PYTHON_TOOLS, SCRIPT, TCPXO_MANAGER, Recipe
from trainctl_images.templating import packaged, render


@dataclass(frozen=True)
class NodeConfig:
    """All that a node needs to find its run."""

    cloud: str
    bucket: str
    """On Azure, this is ACCOUNT/CONTAINER."""
    run: str
    group: str
    """The node deletes this at the end. It is an instance group's name, or a resource group's id."""
    agent_key: str
    agent_sha256: str
    lease_key: str
    boot_failures_key: str
    patience: float
    """Refusals are retried for this many seconds, since a new grant takes minutes to work."""
    secret: str | None = None
    """This names the secret that holds the run's secrets. On Azure it is VAULT/NAME."""
    identity: str | None = None
    """On Azure, this is the id of the VM's managed identity."""
    maintenance: float = 3300
    """On GCP, the job trains on for this many seconds after host maintenance is announced."""
    user: str = "trainctl"
    """The agent runs as this user. With a container it is root, to signal its processes and read their files."""


@dataclass(frozen=True)
class BuilderConfig:
    cloud: str
    bucket: str
    report_key: str
    patience: float
    identity: str | None = None


@dataclass(frozen=True)
class NodeHardware:
    """What a node sets up at every boot."""

    has_local_disks: bool = False
    fabric: str | None = None
    gpu: str = ""

    def scripts(self) -> dict[str, str]:
        """Returns each script by its name in the node's config."""
        scripts = {}
        if self.has_local_disks:
            scripts["local_disks"] = packaged("templates/local-disks.sh")
        if self.fabric:
            links = 1 if self.gpu == "v100" else 8  # every later machine has one for each GPU
            values = {"fabric": self.fabric, "gpu": self.gpu, "links": links, "tcpxo_manager": TCPXO_MANAGER}
            scripts["fabric"] = render("fabric.sh.j2", **values)
        return scripts


def render_cloud_init(
    config: NodeConfig, first_boot: Recipe | None = None, hardware: NodeHardware | None = None
) -> str:
    """`first_boot` is a recipe that the image was not baked with."""
    scripts = hardware.scripts() if hardware else {}
    paths = {name: f"/opt/trainctl/boot/{name}.sh" for name in scripts}
    fields = dataclasses.asdict(config) | {"tools": PYTHON_TOOLS} | paths
    files = {paths[name]: text for name, text in scripts.items()}
    return _render("node", "trainctl-agent.service", "enable, --now", fields, first_boot, files)


def render_builder_cloud_init(config: BuilderConfig, recipe: Recipe) -> str:
    return _render("builder", "trainctl-builder.service", "start", dataclasses.asdict(config), recipe, {})


def _render(
    program: str, unit: str, verb: str, config: dict[str, object], recipe: Recipe | None, scripts: dict[str, str]
) -> str:
    files = {
        "/etc/trainctl/config.json": json.dumps({"format": 1, **config, "recipe": recipe and SCRIPT}, indent=2) + "\n",
        f"/etc/systemd/system/{unit}": packaged(f"templates/{unit}").replace(
            "User=trainctl", f"User={config.get('user')}"
        ),
        **scripts,
        **(recipe.files if recipe else {}),
        **{f"/opt/trainctl/boot/{name}.py": packaged(f"boot/{name}.py") for name in ("__init__", "bucket", program)},
    }
    return render("cloud-init.yaml.j2", files=files, unit=unit, verb=verb)
