"""The agent's side of `trainctl.sdk.hooks`: it prepares their folder, and reads what they leave there."""

import json
import os
from collections.abc import Iterator
from typing import Any

from trainctl.agent.metrics.line_reader import LineReader
from trainctl.agent.node import Node
from trainctl.records.log import Start
from trainctl.sdk import contract
from trainctl.sdk.hooks import link

MAX_MESSAGE_BYTES = 2**20


class Hooks:
    def __init__(self, node: Node, start: Start, rank: int) -> None:
        self._node, self._start, self._rank = node, start, rank
        self.folder = node.folder / "attempt" / "hooks"
        self._messages = LineReader(self.folder / link.MESSAGES, MAX_MESSAGE_BYTES, lambda: None)

    def begin(self) -> dict[str, str]:
        """Makes the folder, and returns the job's variables."""
        node, job = self._node, self._node.job
        self.folder.mkdir()
        (node.folder / link.FOLLOWED).mkdir(exist_ok=True)
        for name in (link.MESSAGES, link.POSITION, link.STACKS):
            (self.folder / name).touch()
        # A run that goes on from a spot run must resume its trainers too, whatever machines it has.
        by_default = job.is_interruptible or (node.checkpoint_dir / contract.TRAINER_RECORDS).exists()
        settings = link.Settings(
            run=job.id,
            auto=by_default if job.auto_checkpoints is None else job.auto_checkpoints,
            nodes=job.nodes,
            node_rank=self._rank,
            processes=job.processes,
            master=self._start.members[0].address,
            port=self._start.port,
            node_folder=str(node.folder),
            workdir=str(node.workdir),
            checkpoint_dir=str(node.checkpoint_dir),
            checkpoint_paths=list(job.checkpoint_paths),
            outputs=list(job.outputs),
        )
        (self.folder / link.SETTINGS).write_text(json.dumps(settings._asdict()))
        return {link.FOLDER: str(self.folder), link.STARTUP_VARIABLE: str(link.STARTUP)} | self._tracker_variables()

    def _tracker_variables(self) -> dict[str, str]:
        chosen = {*self._node.job.env, *self._node.job.secrets, *(() if self._node.container else os.environ)}
        if chosen & {"WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_FORK_FROM", "WANDB_RESUME_FROM"}:
            return {}
        variables = {"WANDB_RUN_ID": self._node.job.id, "WANDB_RESUME": "allow"}
        return {name: value for name, value in variables.items() if name not in chosen}

    def has_trainer_saved(self) -> bool:
        return (self.folder / link.SAVED).exists()

    def messages(self) -> Iterator[dict[str, Any]]:
        for lines in self._messages.batches(last=False):
            for line in lines:
                try:
                    yield json.loads(line)
                except ValueError:  # the disk was full
                    continue

    def position(self) -> tuple[int, int, str] | None:
        """Returns a trainer's step, its count of other activity, and its phase."""
        try:
            step, ticks, phase = (self.folder / link.POSITION).read_text().split()
            return int(step), int(ticks), phase
        except (OSError, ValueError):
            return None

    @property
    def is_paused(self) -> bool:
        position = self.position()
        return position is not None and position[2] != link.TRAINING
