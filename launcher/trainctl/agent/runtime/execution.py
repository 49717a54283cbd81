"""This node's part of one attempt: run the command, end what it leaves behind, upload."""

import contextlib
import threading
import time
from dataclasses import replace

from trainctl.agent.checkpoints.folder import CheckpointFolder
from trainctl.agent.checkpoints.publisher import Publisher
from trainctl.agent.checkpoints.service import CheckpointService
from trainctl.agent.commands.command import Command
from trainctl.agent.commands.ending import Ending, ending_of
from trainctl.agent.data.outputs.files import unkept_files
from trainctl.agent.data.outputs.sync import OutputSync
from trainctl.agent.health.examiner import Examiner
from trainctl.agent.health.stalls import StallWatcher
from trainctl.agent.hooks import Hooks
from trainctl.agent.launchers import launch_for
from trainctl.agent.launchers.basics import ClusterPosition
from trainctl.agent.node import Node
from trainctl.agent.runtime.monitor import Monitor
from trainctl.agent.runtime.reports import Reports
from trainctl.agent.runtime.state import Task
from trainctl.agent.shell.notes import failed_line, failed_stage_warning
from trainctl.agent.ssh.service import write_login_script
from trainctl.agent.telemetry.warnings import listed
from trainctl.errors import CloudError
from trainctl.records.log import Propose, Start
from trainctl.records.nodes import Failure
from trainctl.sdk import contract
from trainctl.system import folders

CANNOT_EXECUTE = 126


class Execution:
    def __init__(self, node: Node, outputs: OutputSync, checkpoints: CheckpointFolder, start: Start, rank: int) -> None:
        self._node, self._outputs, self._checkpoints = node, outputs, checkpoints
        self._start, self._rank = start, rank
        self._task = Task(start.attempt)
        self._offering = 0
        self._hooks = Hooks(node, start, rank)
        self._reports = Reports(node, start.attempt, self._hooks)
        self._examiner = Examiner(node, rank, self._reports.diagnosis)
        self._stalls: StallWatcher | None = None
        self._monitor = Monitor(node, start, rank)
        self._lock = threading.Lock()
        """The lock is held while the command is being started, so that no signal is missed."""
        self._running: tuple[Command, CheckpointService] | None = None
        self._is_cancelled = self._is_overdue = False
        self._began_ns = 0
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def task(self) -> Task:
        task = self._task  # read first: once it says `exited`, `signalled` is final
        if self._running is None:
            return replace(task, signalled=self._is_cancelled, is_starting=not task.exited)
        command, checkpoints = self._running
        is_stalled = bool(self._stalls and self._stalls.is_over_limit) and not task.exited
        return replace(
            task,
            failure=task.failure or (self._examiner.stalled(command) if is_stalled else None),
            progress_at=self._reports.clock.progress_at,
            quiet_for=self._reports.clock.quiet_for(time.time()),
            signalled=command.signalled,
            step=self._reports.step,
            has_news=checkpoints.publisher.has_news,
            saved_step=checkpoints.publisher.saved_step,
            offering=self._offering,
            idle_for=self._monitor.idle_for,
        )

    def signal(self, grace: float, patient: bool) -> None:
        with self._lock:
            if self._running is None:
                self._is_cancelled = self._is_cancelled or not self._task.exited
                return
        command, checkpoints = self._running
        if grace and not command.signalled and not self._task.exited:
            checkpoints.publisher.watch.look()
            self._outputs.note_writing(command.writing)

        def lingers() -> bool:
            if patient and self._is_saving():
                return True
            if grace and not self._is_overdue:
                self._is_overdue = True
                checkpoints.publisher.watch.note_kill()
                self._outputs.note_writing(command.writing)
            return False

        command.signal(grace, lingers)

    def _is_saving(self) -> bool:
        """Says whether the library is making progress on a checkpoint. It may instead be waiting for a lost peer."""
        saving = folders.matching(self._node.checkpoint_dir, f"{contract.SAVING}*")
        with contextlib.suppress(OSError):
            paths = (path for folder in saving for path in (folder, *folder.rglob("*")))
            return any(time.time() - path.stat().st_mtime < self._node.job.timings.lost_after for path in paths)
        return True  # it has just been renamed

    def offer(self, proposal: Propose) -> None:
        self._offering = proposal.round
        if self._running:
            self._reports.collect()
            self._running[1].offer(proposal)

    def _run(self) -> None:
        """Runs the command, then uploads. The checkpoint goes first, as the VM may have only seconds left."""
        node, unsaved, error = self._node, None, None
        self._begin()
        if self._running:
            ending = self._wait_for(*self._running)
            unsaved = self._running[1].finish(ending)
            self._reports.collect(last=True)
            self._warn_if_it_starts_again()
            if ending is Ending.SUCCEEDED:
                self._warn_if_alone(after=0)
            if ending is Ending.SUCCEEDED and self._rank == 0 and self._start.attempt == 1:
                self._reports.warn_of_unmatched_patterns()
            node.metrics.flush(patience=0)
            node.logs.flush(patience=0)
            error = self._outputs.finish(ending)
            self._report(unsaved, error)
        node.metrics.flush(patience=0 if error else node.job.timings.upload_patience)  # they are a trial's result
        node.metrics.publish_latest(final=True)
        node.system.flush(patience=0)
        node.warnings.flush(patience=0 if error else node.job.timings.lost_after)
        node.logs.flush(patience=0 if error else node.job.timings.lost_after)
        self._task = replace(self._task, exited=True, flushed=True, upload_error=error or unsaved)
        node.wake()

    def _begin(self) -> None:
        node, attempt = self._node, self._task.attempt
        try:
            self._outputs.begin(attempt, self._rank)
            with self._lock:
                if not self._is_cancelled:
                    command, step = self._launch(), lambda: self._reports.step
                    publisher = Publisher(node, self._checkpoints, command, attempt, self._rank, step, time.time)
                    self._running = command, CheckpointService(node, publisher, self._rank)
        except (OSError, CloudError) as error:  # an earlier attempt may have filled the disk or deleted the workdir
            node.logs.say(text := f"cannot start the command: {error}", attempt)
            with self._lock:
                failure = Failure(node.host.vm, self._rank, CANNOT_EXECUTE, time.time(), (text,))
                self._task = replace(self._task, exited=True, failure=None if self._is_cancelled else failure)
        node.wake()

    def _launch(self) -> Command:
        node, start = self._node, self._start
        folders.remove(folder := node.folder / "attempt")
        folder.mkdir()
        self._began_ns = folder.stat().st_ctime_ns
        launch = launch_for(ClusterPosition(node.job, start, self._rank, folder, node.key_file))
        for path, text in launch.files.items():
            path.write_bytes(text.encode(errors="surrogateescape"))
        write_login_script(node, inside=True, of_attempt=launch.variables)
        variables = launch.variables | self._hooks.begin() | self._reports.begin(self._open_files)
        if start.checkpoint:
            variables[contract.RESUMED] = "1"
        return node.start(launch.argv, start.attempt, variables, on_lines=self._reports.note_lines)

    def _open_files(self) -> dict[str, bool]:
        return self._running[0].writing() if self._running else {}

    def _wait_for(self, command: Command, checkpoints: CheckpointService) -> Ending:
        exited = threading.Event()

        def collect_reports() -> None:
            while not exited.wait(self._node.job.timings.poll):
                self._reports.collect()
                self._warn_if_it_starts_again()
                self._warn_if_alone(after=self._node.job.timings.lost_after)
                self._node.warnings.flush(patience=0)

        def writing() -> dict[str, bool] | None:
            paths = command.writing()
            return paths if command.is_healthy() else None

        def files() -> object:
            view = checkpoints.publisher.watch.view
            return view.scripts, view.temporary, view.library

        stalls = StallWatcher(self._node, self._start, self._rank, self._reports.clock, self._hooks, command)
        self._stalls = stalls
        checkpoints.start()
        for task in (
            collect_reports,
            lambda: self._outputs.keep_syncing(exited, writing),
            lambda: self._monitor.watch(exited),
            lambda: stalls.watch(exited, files),
        ):
            threading.Thread(target=task, daemon=True).start()
        code, at = command.wait(), time.time()
        exited.set()
        checkpoints.stop()
        command.kill()
        command.drain()
        if not code and not command.signalled:
            self._warn_of_hidden_failures(command)
        failure = self._examiner.failure(command, code, at)
        line = failed_line(self._node.folder / "attempt", self._node.job.run, "'run'", code)
        if failure and not failure.last_lines and line:
            failure = replace(failure, last_lines=(line,))
        self._task = replace(self._task, exited=True, failure=failure)
        self._node.wake()
        return ending_of(command, code, self._is_overdue, self._hooks.has_trainer_saved())

    def _warn_if_alone(self, after: float) -> None:
        """A running job gets `after` seconds to connect its nodes."""
        node, isolation = self._node, self._reports.isolation
        if node.job.nodes == 1 or node.job.launcher not in ("shell", "torchrun"):
            return
        if time.time() - (isolation.last_sign or 0) >= after and (text := isolation.warning(self._rank)):
            node.warnings.warn("alone", text)

    def _warn_if_it_starts_again(self) -> None:
        """The steps that the job logs are compared with the checkpoint's only if it has logged such steps before."""
        history, first, attempt = self._node.run.history, self._reports.first_step, self._start.attempt
        if first is None or not self._start.checkpoint or attempt == 1:
            return
        close = history.attempts[attempt - 2].close
        points = (point for point in reversed(history.checkpoints) if point.manifest == self._start.checkpoint)
        restored = next((point.step for point in points), None)
        if close and close.step and restored and 2 * (first + 1) < restored <= 2 * close.step:
            text = (
                f"Attempt {attempt} was given the checkpoint of step {restored:,}, but it logs from step {first:,}. "
                "The script may have started again: check that it looks for its checkpoint, and that loading works."
            )
            self._node.warnings.warn("started-again", text)

    def _warn_of_hidden_failures(self, command: Command) -> None:
        if stage_warning := failed_stage_warning(self._node.folder / "attempt", command.tracebacks.saw_broken_pipe):
            self._node.warnings.warn("pipeline", stage_warning)
        if error := command.tracebacks.error:
            text = (
                f"The command succeeded, but it printed a traceback on node {self._rank} ({error}). "
                "A failure goes unnoticed before '&&', in the background, or behind a pipe in make or sh. "
                "See 'trainctl logs'."
            )
            self._node.warnings.warn("traceback", text)

    def _report(self, unsaved: str | None, error: str | None) -> None:
        """Warns of the checkpoints, outputs and other files that the attempt did not save."""
        node, attempt = self._node, self._task.attempt
        if unsaved:
            node.logs.say(unsaved, attempt)
            node.warnings.warn(f"unsaved-{attempt}", f"Attempt {attempt}, node {self._rank}: {unsaved}")
        if error:
            node.logs.say(text := f"not every output was saved. {error}", attempt)
            node.warnings.warn(f"outputs-unsaved-{attempt}", f"Attempt {attempt}, node {self._rank}: {text}")
        is_preempted = self.task.signalled and not node.run.history.stop
        if not is_preempted and (names := unkept_files(node, self._began_ns)):
            text = (
                f"The job wrote {listed(names)} in its workdir, which is not kept. Write results to "
                "$TRAINCTL_OUTPUT_DIR, or list them in outputs or checkpoints.paths."
            )
            node.warnings.warn("unkept", text)
