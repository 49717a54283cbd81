"""What the parts of an agent share: the job, the node's folders and its log."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import unquote

from trainctl.agent.activation import local_variables
from trainctl.agent.commands.command import Command
from trainctl.agent.commands.container import NodeContainer
from trainctl.agent.hosts import Host
from trainctl.agent.packages import SOURCE
from trainctl.agent.telemetry.logs import LogShipper
from trainctl.agent.telemetry.metrics import MetricShipper
from trainctl.agent.telemetry.warnings import WarningSender
from trainctl.records.job import Job, VmSettings
from trainctl.sdk import contract
from trainctl.sdk.hooks import link
from trainctl.store.run import RunStore

NOTICE = "notice"
GIT_COMMIT = "TRAINCTL_GIT_COMMIT"


@dataclass
class Node:
    id: str
    job: Job
    run: RunStore
    host: Host
    folder: Path
    logs: LogShipper
    metrics: MetricShipper
    system: MetricShipper
    warnings: WarningSender
    wake: Callable[[], None]
    """This tells the loop that there is something new to decide on."""
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """The secrets are fetched at every start of the agent, and never written to disk."""

    def __post_init__(self) -> None:
        self.workdir = self.folder / "workdir"
        self.input_dir = self.folder / "inputs"
        self.output_dir = self.folder / "outputs"
        self.checkpoint_dir = self.folder / "checkpoints"
        self.scratch_dir = self.folder / "scratch"
        self.notice_file = self.folder / NOTICE
        self.step_file = self.folder / "step"
        self.key_file = self.folder / "ssh-key"

    @classmethod
    def open(cls, job: Job, run: RunStore, host: Host, folder: Path, node_id: str, wake: Callable[[], None]) -> "Node":
        source, timings = (node_id, host.vm, folder / "spool"), job.timings
        logs = LogShipper(run, run.keys.logs, *source, timings.ship_logs, timings.steady)
        metrics = MetricShipper(run, run.keys.metrics, *source, 2 * timings.ship_logs, timings.steady)
        system = MetricShipper(run, run.keys.system, *source, timings.sync_outputs, timings.steady)
        return cls(node_id, job, run, host, folder, logs, metrics, system, WarningSender(run), wake)

    @property
    def vm_settings(self) -> VmSettings | None:
        return self.job.at(self.job.placement(self.host.placement)).vm

    @property
    def followed(self) -> list[str]:
        """Returns the folders of the workdir in which trainers save. Their hooks name them."""
        try:
            return sorted(map(unquote, os.listdir(self.folder / link.FOLLOWED)))
        except FileNotFoundError:
            return []

    @property
    def uses_library(self) -> bool:
        """Says whether the running command has a `trainctl.Checkpointer`."""
        return self.step_file.exists() and bool(self.step_file.stat().st_size)

    def warn_if_no_restore_point(self, what: str) -> None:
        has_trainer_saved = (self.checkpoint_dir / contract.TRAINER_RECORDS).exists()
        if self.job.spot and not (self.run.history.checkpoints or has_trainer_saved):
            text = (
                f"This spot run {what}, but has no restore point, so a preemption would start it from the beginning. "
                "Save into $TRAINCTL_CHECKPOINT_DIR, or name the script's own folder in checkpoints.paths."
            )
            self.warnings.warn("no-restore-point", text, until_saved=True)

    @property
    def container(self) -> NodeContainer | None:
        return NodeContainer(self.job, self.host, self.folder) if self.job.container else None

    def start(
        self,
        argv: list[str],
        attempt: int = 0,
        variables: dict[str, str] | None = None,
        on_host: bool = False,
        on_lines: Callable[[list[str]], None] = lambda lines: None,
    ) -> Command:
        """Starts a command in the workdir, and in the job's container, with what it prints going to the log."""
        secrets = {name: value for name, value in self.secrets.items() if name not in self.job.withheld}

        def start(marks: dict[str, str]) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
            own, env = self.variables() | (variables or {}) | marks, self.host.environment()
            for name in (contract.RESUMED, GIT_COMMIT, link.FOLDER, link.STARTUP_VARIABLE):
                env.pop(name, None)  # on `local`, the launcher may itself be a job
            if on_host or not (container := self.container):
                return self._spawn(argv, with_source({"PYTHONUNBUFFERED": "1"} | env | own | secrets), *os.pipe())
            (fifo := self.folder / "output.fifo").unlink(missing_ok=True)
            os.mkfifo(fifo, 0o600)
            ends = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), os.open(fifo, os.O_WRONLY)
            inside = container.executing(self.workdir, {"PYTHONUNBUFFERED": "1"} | own, secrets, fifo)
            return self._spawn(inside + argv, env | secrets, *ends)

        def take(lines: list[str]) -> None:
            self.logs.write(lines, attempt)
            on_lines(lines)

        return Command(start, take, self.secrets.values())

    def _spawn(
        self, argv: list[str], env: dict[str, str], reading: int, writing: int
    ) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        output = open(reading, "rb", buffering=0)  # noqa: SIM115
        with open(writing, "wb") as sink:
            return subprocess.Popen(
                argv,
                cwd=self.workdir,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            ), output

    def variables(self) -> dict[str, str]:
        """Returns the variables of `setup`, on which those of `run` build. They include no secret."""
        job, vm = self.job, self.vm_settings
        is_built_here = job.environment and job.environment.local
        return (
            self.host.job_defaults()
            | ({"TMPDIR": str(self.scratch_dir)} if vm and vm.local_disks else {})
            | (local_variables(self.folder, self.host.environment()["PATH"]) if is_built_here else {})
            | job.env
            | ({GIT_COMMIT: job.git.commit} if job.git else {})
            | {
                "NUM_NODES": str(job.nodes),
                "NUM_GPU_PER_NODE": str(job.gpus or job.processes),  # scripts give it to --nproc_per_node
                "TRAINCTL_CLOUD": job.cloud,
                "TRAINCTL_RUN_ID": job.id,
                "TRAINCTL_INPUT_DIR": str(self.input_dir),
                "TRAINCTL_OUTPUT_DIR": str(self.output_dir),
                contract.CHECKPOINT_DIR: str(self.checkpoint_dir),
                contract.SCRATCH_DIR: str(self.scratch_dir),
                contract.KEEP: str(job.keep),
                contract.NOTICE_FILE: str(self.notice_file),
            }
        )


def with_source(env: dict[str, str]) -> dict[str, str]:
    path = [env.get(link.STARTUP_VARIABLE), env.get("PYTHONPATH"), str(SOURCE)]
    if libraries := env.get(contract.FABRIC_LIBRARIES):
        env = env | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, [libraries, env.get("LD_LIBRARY_PATH")]))}
    return env | {"PYTHONPATH": os.pathsep.join(filter(None, path))}
