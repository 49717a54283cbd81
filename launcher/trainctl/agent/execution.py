"""This node's part of one attempt: run the command, end what it leaves behind, upload."""

import threading
import time
from dataclasses import replace

from trainctl.agent import launchers
from trainctl.agent.command import Command
from trainctl.agent.decide import Task
from trainctl.agent.lines import explain
from trainctl.agent.node import Node
from trainctl.agent.outputs import OutputSync
from trainctl.records.log import Start
from trainctl.records.nodes import Failure

CANNOT_EXECUTE = 126


class Execution:
    def __init__(self, node: Node, outputs: OutputSync, start: Start, rank: int) -> None:
        self._node = node
        self._outputs = outputs
        self._rank = rank
        self._task = Task(start.attempt)
        self._command: Command | None = None
        try:
            self._command = self._launch(start)
        except OSError as error:  # an earlier attempt may have filled the disk or deleted the workdir
            text = f"cannot start the command: {error}"
            node.logs.say(text, start.attempt)
            failure = Failure(node.host.vm, rank, CANNOT_EXECUTE, time.time(), (text,))
            self._task = replace(self._task, exited=True, failure=failure)
        threading.Thread(target=self._see_through, daemon=True).start()

    @property
    def task(self) -> Task:
        task = self._task  # read first: once it says `exited`, `signalled` is final
        return replace(task, signalled=bool(self._command and self._command.signalled))

    def signal(self, grace: float) -> None:
        if self._command:
            self._command.signal(grace)

    def _launch(self, start: Start) -> Command:
        node, job = self._node, self._node.job
        script, hostfile = node.folder / "run.sh", node.folder / "hostfile"
        script.write_bytes(job.run.encode() + b"\n")
        hostfile.write_text(launchers.hostfile_text(job, start))
        variables = launchers.cluster_variables(job, start, self._rank, hostfile)
        return node.start(launchers.LAUNCHERS[job.launcher](script), start.attempt, variables)

    def _see_through(self) -> None:
        if self._command:
            self._wait_for(self._command)
        node, attempt = self._node, self._task.attempt
        node.logs.flush(patience=0)
        error = self._outputs.finish(attempt)
        if error:
            node.logs.say(f"not every output was saved. {error}", attempt)
        node.logs.flush(patience=0 if error else node.job.timings.lost_after)
        self._task = replace(self._task, flushed=True, upload_error=error)
        node.wake()

    def _wait_for(self, command: Command) -> None:
        exited = threading.Event()
        threading.Thread(target=self._outputs.keep_syncing, args=(exited,), daemon=True).start()
        code, at = command.wait(), time.time()
        exited.set()
        command.kill()
        command.drain()
        failure = None
        if code and not command.signalled:
            code, last_lines = explain(code, list(command.recent_lines))
            failure = Failure(self._node.host.vm, self._rank, code, at, last_lines)
        self._task = replace(self._task, exited=True, failure=failure)
        self._node.wake()
