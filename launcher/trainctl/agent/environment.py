"""Completes the job's Python environment on a node."""

import sys

from trainctl.agent.activation import OWN_ENVIRONMENT
from trainctl.agent.node import Node
from trainctl.agent.packages import SOURCE, calling
from trainctl.records import codec


def environment_steps(node: Node) -> list[tuple[str, list[str]]]:
    """Returns named commands that run in the workdir before `setup`, and like it in the container."""
    environment, steps = node.job.environment, []
    if not environment or environment.is_set_aside:
        return []
    if environment.local:
        (build := node.folder / "local-build.json").write_bytes(codec.encode(environment.local))
        command = calling(sys.executable, "trainctl.agent.local_build", SOURCE, build, node.folder / OWN_ENVIRONMENT)
        steps.append(("Building the Python environment", command))
    wanted = environment.dependencies
    if wanted.on_node:
        # pip looks for `-f ./wheels` beside the requirements file, and then in the current folder.
        (folder := node.folder / "requirements").mkdir(exist_ok=True)
        (folder / "requirements.txt").write_text(wanted.on_node, "utf-8")
        (folder / "constraints.txt").write_text(wanted.constraints, "utf-8")
        command = ["python", "-m", "pip", "install", "--progress-bar=off", "--disable-pip-version-check"]
        command += [f"--requirement={folder}/requirements.txt", f"--constraint={folder}/constraints.txt"]
        if wanted.is_locked:
            command.append("--no-deps")
        steps.append(("Installing the requirements that need the workdir or a secret", command))
    return steps
