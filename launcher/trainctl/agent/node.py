"""What the parts of an agent share: the job, the node's folders and its log."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import trainctl
from trainctl.agent.command import Command
from trainctl.agent.hosts import Host
from trainctl.agent.logs import LogShipper
from trainctl.agent.metrics import MetricShipper
from trainctl.records.job import Job
from trainctl.sdk import contract
from trainctl.store.run import RunStore

NOTICE = "notice"


@dataclass(frozen=True)
class Node:
    id: str
    job: Job
    run: RunStore
    host: Host
    folder: Path
    logs: LogShipper
    metrics: MetricShipper
    system: MetricShipper
    wake: Callable[[], None]
    """Tells the loop that there is something new to decide on."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Filled in at every start of the agent, and never written to disk."""

    @classmethod
    def open(cls, job: Job, run: RunStore, host: Host, folder: Path, node_id: str, wake: Callable[[], None]) -> "Node":
        source, timings = (node_id, host.vm, folder / "spool"), job.timings
        logs = LogShipper(run, run.keys.logs, *source, timings.ship_logs)
        metrics = MetricShipper(run, run.keys.metrics, *source, timings.ship_logs)
        system = MetricShipper(run, run.keys.system, *source, timings.sync_outputs)
        return cls(node_id, job, run, host, folder, logs, metrics, system, wake)

    @property
    def workdir(self) -> Path:
        return self.folder / "workdir"

    @property
    def output_dir(self) -> Path:
        return self.folder / "outputs"

    @property
    def checkpoint_dir(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def notice_file(self) -> Path:
        return self.folder / NOTICE

    def start(self, argv: list[str], attempt: int = 0, variables: dict[str, str] | None = None) -> Command:
        """Starts a command in the workdir, with what it prints going to the log."""
        env = self.environment() | (variables or {})
        return Command(argv, self.workdir, env, lambda lines: self.logs.write(lines, attempt), self.secrets.values())

    def environment(self) -> dict[str, str]:
        """The variables of `setup`, on which those of `run` build."""
        job = self.job
        secrets = {name: value for name, value in self.secrets.items() if name not in job.withheld}
        env = {"PYTHONUNBUFFERED": "1", **self.host.environment(), **job.env, **secrets}
        source = str(Path(trainctl.__file__).parents[1])
        return env | {
            "PYTHONPATH": os.pathsep.join(filter(None, [env.get("PYTHONPATH"), source])),
            "NUM_NODES": str(job.nodes),
            "NUM_GPU_PER_NODE": str(job.gpus),
            "TRAINCTL_CLOUD": job.cloud,
            "TRAINCTL_RUN_ID": job.id,
            "TRAINCTL_OUTPUT_DIR": str(self.output_dir),
            contract.CHECKPOINT_DIR: str(self.checkpoint_dir),
            contract.KEEP: str(job.keep),
            contract.NOTICE_FILE: str(self.notice_file),
        }
