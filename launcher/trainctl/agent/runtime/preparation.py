"""Prepares a node once, before any attempt: stages the code and inputs, finishes booting and runs `setup`."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from trainctl.agent.commands.command import Command
from trainctl.agent.commands.container import ContainerFailed
from trainctl.agent.commands.lines import explain
from trainctl.agent.data.inputs.inputs import StagingFailed, stage_inputs
from trainctl.agent.data.inputs.mounts import link_inputs, mount_buckets
from trainctl.agent.environment import environment_steps
from trainctl.agent.health.examiner import with_advice
from trainctl.agent.hosts import is_leaving
from trainctl.agent.hosts.vm import FABRIC_CHECK, GPU_CHECK
from trainctl.agent.node import Node
from trainctl.agent.runtime.retries import PreparationFailed, Retries
from trainctl.agent.runtime.successor import Successor
from trainctl.agent.shell.notes import failed_line, failed_stage_warning
from trainctl.agent.shell.rewriting import checked_script
from trainctl.agent.ssh.service import write_login_script
from trainctl.agent.ssh.sshd import make_key
from trainctl.errors import CloudError
from trainctl.records import keys
from trainctl.records.log import Stop
from trainctl.records.nodes import Failure, Phase
from trainctl.records.reasons import Reason
from trainctl.store import bundle
from trainctl.system import containers, folders
from trainctl.system.retries import retry_for

MAX_RESTARTS = 5
_TRIES = "preparations"


class Preparation:
    def __init__(
        self, node: Node, more_boot_steps: Sequence[tuple[str, list[str]]] = (), earlier: "Preparation | None" = None
    ) -> None:
        """`earlier` is that of the run that has kept the node. Its mounts and daemons are still there."""
        self._node, self._earlier = node, earlier
        self._more_boot_steps = more_boot_steps
        self._commands: list[Command] = earlier._commands if earlier else []
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._is_connected = False
        self._retries = Retries(node)
        self._abandoned = threading.Event()
        self._has_begun = False
        self._has_just_staged_inputs = False
        self.phase = Phase.STAGING
        self.failure: Stop | None = None
        self.key = ""

    def start(self) -> None:
        self._thread.start()

    def stop_if_unfinished(self) -> None:
        """A run may end because another node's `setup` has failed. What has finished or failed stays, for `ssh`."""
        if self._thread.is_alive() and self.phase is not Phase.READY:
            self.abandon()

    def abandon(self) -> None:
        """Ends `setup`, and any daemon that it started for the job."""
        self._abandoned.set()
        self._end_commands()

    def _end_commands(self) -> None:
        self._is_connected = False
        for command in self._commands:
            command.signal(0)
            command.kill()

    def _run(self) -> None:
        node = self._node
        if earlier := self._earlier:
            if earlier._thread.is_alive():
                earlier._thread.join()
            self._is_connected, self.key, self._earlier = earlier._is_connected, earlier.key, None
        while failed := self._try():
            # A VM that is shutting down breaks its `setup`, and that is not the script's fault.
            if is_leaving(node.host) or self._abandoned.is_set():
                break
            node.logs.flush(node.job.timings.lost_after)
            if (pause := self._retries.after_failure(failed)) is None:
                self.failure = self._retries.final(failed)
                break
            self._end_commands()
            if self._abandoned.wait(pause):
                break
        else:
            self.phase = Phase.READY
        node.wake()

    def _try(self) -> PreparationFailed | None:
        vm, self.phase = self._node.host.vm, Phase.STAGING
        try:
            self._prepare()
        except PreparationFailed as failed:
            return failed
        except StagingFailed as error:
            return PreparationFailed(Reason.INPUT_FAILED, str(error))
        except ContainerFailed as error:
            return PreparationFailed(Reason.SETUP_FAILED, f"The container failed on {vm}: {error}")
        except (OSError, CloudError, bundle.DamagedBundle) as error:
            reason = Reason.INPUT_FAILED if self.phase is Phase.STAGING else Reason.SETUP_FAILED
            return PreparationFailed(reason, f"{self.phase.capitalize()} failed on {vm}: {error}")
        return None

    def _prepare(self) -> None:
        """The marker files outlive the agent, so that a restart neither repeats `setup` nor loops in it."""
        node, successor = self._node, Successor(self._node)
        done = node.folder / "prepared"
        if node.job.secrets:
            node.secrets.update(retry_for(node.job.timings.boot_patience)(node.host.secrets))
        if successor.is_new:
            self._take_over(successor, done)
        if not done.exists():
            self._prepare_anew(successor)
            done.touch()
        elif not self._is_connected:
            self._connect(again=True)

    def _take_over(self, successor: Successor, done: Path) -> None:
        """Makes a kept node fit for a new run. `done` exists afterwards only if the earlier `setup` still holds."""
        node, was_done = self._node, done.exists()
        for marker in (done, node.folder / _TRIES):
            marker.unlink(missing_ok=True)
        successor.clear_earlier_run()
        if was_done:
            stage_inputs(node, may_retry=False)
            self._has_just_staged_inputs = True
            self._fetch_code(new := node.folder / "workdir.new")
            if successor.reuses_setup(new):
                write_login_script(node, inside=True)
                done.touch()
                return
        self._end_commands()
        containers.remove(node.folder)
        for folder in (node.output_dir, node.checkpoint_dir):
            folders.remove(folder)

    def _prepare_anew(self, successor: Successor) -> None:
        node, tries, booted = self._node, self._node.folder / _TRIES, self._node.folder / "booted"
        if self._has_begun:
            for folder in (node.output_dir, node.checkpoint_dir):  # the failed `setup` may have written there
                folders.remove(folder)
        else:
            with tries.open("a") as tally:
                tally.write(".")
            self._has_begun = True
        if tries.stat().st_size > MAX_RESTARTS:
            raise PreparationFailed(
                Reason.SETUP_FAILED,
                f"{node.host.vm} restarted {MAX_RESTARTS} times during setup. Does setup reboot it?",
            )
        write_login_script(node, inside=False)
        self._stage()
        successor.note_code()
        self.phase = Phase.SETUP
        node.wake()
        if not (node.job.on and booted.exists()):
            for name, argv in [*node.host.boot_steps(node.job), *self._more_boot_steps]:
                self._run_step(name, argv, Reason.BOOT_FAILED)
            booted.touch()
        self._connect(again=False)
        for name, argv in environment_steps(node):
            self._run_step(name, argv, Reason.SETUP_FAILED, on_host=False)
        if node.job.setup:
            self._set_up(node.job.setup)
        successor.note_setup()

    def _set_up(self, text: str) -> None:
        node, script = self._node, self._node.folder / "setup.sh"
        folders.remove(notes := node.folder / "setup-notes")
        notes.mkdir()
        script.write_bytes(checked_script(text, notes, "'setup'").encode(errors="surrogateescape"))
        where = functools.partial(failed_line, notes, text, "'setup'")
        command = self._run_step("Setup", ["bash", "-e", str(script)], Reason.SETUP_FAILED, on_host=False, where=where)
        if warning := failed_stage_warning(notes, command.tracebacks.saw_broken_pipe):
            node.warnings.warn("setup-pipeline", warning)
            node.warnings.flush(node.job.timings.lost_after)

    def _connect(self, again: bool) -> None:
        """Sets up what a reboot undoes: the fabric, the mounts, the container and MPI's SSH key."""
        node = self._node
        if fabric_check := node.host.fabric_check(node.job):
            self._run_step(FABRIC_CHECK, fabric_check, Reason.BOOT_FAILED)
        mount_buckets(node, self._commands.append)
        for mounted in (data for data in node.job.inputs if data.is_nfs):
            path = node.input_dir / mounted.name
            if (command := node.host.mount_command(mounted.source.url, path)) and not path.is_mount():
                path.mkdir(exist_ok=True)
                self._run_step(f"Mounting the input '{mounted.name}'", command, Reason.INPUT_FAILED)
        if (container := node.container) and again:
            container.restart()
        elif container:
            node.logs.say("fetching and starting the container")
            container.pull(node.secrets)
            container.create()
            uses_rdma = node.job.gpus and node.job.nodes > 1 and "NCCL_IB_DISABLE" not in node.variables()
            if uses_rdma and container.lacks_infiniband_library():
                text = "The container has no libibverbs, so NCCL uses TCP and not InfiniBand. Add it to the image."
                node.warnings.warn("libibverbs", text)
            write_login_script(node, inside=True)
        if fabric_check and not container:
            write_login_script(node, inside=False)  # it now has the fabric's variables
        link_inputs(node)
        if node.job.launcher == "mpi" and node.job.nodes > 1:
            self.key = make_key(node.key_file)
        self._is_connected = True

    def _fetch_code(self, into: Path) -> None:
        node, archive = self._node, self._node.folder / "code.tar.gz"
        retry_for(node.job.timings.boot_patience)(node.run.bucket.download, keys.code(node.job.code), archive)
        folders.remove(into)
        bundle.unpack(archive, node.job.code, into)
        archive.unlink()

    def _stage(self) -> None:
        node = self._node
        self._fetch_code(node.workdir)
        node.output_dir.mkdir(exist_ok=True)
        node.checkpoint_dir.mkdir(exist_ok=True)
        node.scratch_dir.mkdir(exist_ok=True)
        node.scratch_dir.chmod(0o1777)  # it may be TMPDIR, which apt uses as another user
        if not self._has_just_staged_inputs:
            stage_inputs(node, may_retry=self._retries.has_trained())
        self._has_just_staged_inputs = False

    def _run_step(
        self,
        name: str,
        argv: list[str],
        reason: Reason,
        on_host: bool = True,
        where: Callable[[int], str | None] = lambda code: None,
    ) -> Command:
        """`where` is given a failed step's exit code, and may name the line that failed."""
        node = self._node
        if self._abandoned.is_set():
            raise PreparationFailed(reason, "The run has ended.")
        self._commands.append(command := node.start(argv, on_host=on_host))
        code = command.wait()
        command.drain()
        if code:
            line = where(code)
            code, last_lines = explain(code, list(command.recent_lines))
            failure = Failure(node.host.vm, None, code, time.time(), with_advice(last_lines, node))
            message = f"{name} exited with code {code} on {failure.vm}." + (f" {line}" if line else "")
            raise PreparationFailed(reason, message, (failure,), is_hardware=name in (GPU_CHECK, FABRIC_CHECK))
        return command
