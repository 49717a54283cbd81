"""Completes the job's Python environment on a node."""

from trainctl.agent.node import Node


def environment_steps(node: Node) -> list[tuple[str, list[str]]]:
    """Returns named commands that run in the workdir before `setup`, and like it in the container."""
    return []
