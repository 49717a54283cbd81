"""What a node does to have the job's Python environment, beside booting its image."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Environment:
    pass
