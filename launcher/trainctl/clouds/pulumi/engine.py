"""Pulumi's engine, through the Automation API, with recovery from a launcher that was killed.

Whoever calls this holds trainctl's own lock on the stack, so any lock of Pulumi's on it is a dead launcher's. If
trainctl's lock is lost, the engine is killed.
"""

import contextlib
import dataclasses
import functools
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from pulumi import automation

from trainctl.clouds.base import Check, ResourceChange
from trainctl.clouds.pulumi.state import PROJECT, StateBucket
from trainctl.errors import CloudError, TrainctlError
from trainctl.store.lock import on_lost_lock, require_locks
from trainctl.system import processes
from trainctl.system.progress import Progress
from trainctl_infra.capture import KnownOutputs

MARKER = "TRAINCTL_ENGINE"
_OPERATIONS = ("create", "update", "replace", "delete", "same")


class _Stack(automation.Stack):
    """After each change, the SDK would start the engine three more times, for results that trainctl does not use."""

    def outputs(self) -> automation.OutputMap:
        return {}

    def info(self, show_secrets: bool = True) -> automation.UpdateSummary:
        return automation.UpdateSummary("update", datetime.now(timezone.utc), "", {}, {}, "succeeded")


class _Workspace(automation.LocalWorkspace):
    def select_stack(self, stack_name: str) -> None:
        """Every command names its stack, so selecting one would start the engine for nothing."""

    def open_stack(self, name: str, exists: bool = True) -> automation.Stack:
        stack = automation.Stack.select(name, self) if exists else automation.Stack.create(name, self)
        stack.__class__ = _Stack  # the SDK's constructors make no subclass
        return stack


@dataclass(frozen=True)
class Engine:
    state: StateBucket
    backend: str
    env: dict[str, str]
    known_outputs: KnownOutputs
    explain: Callable[[str], TrainctlError]
    """This turns the provider's own message into the error to raise."""
    progress: Progress
    exists: Callable[[str], bool] | None = None
    """With this, what is missing is found out by its id, and not by the provider's refresh."""

    def up(self, name: str, program: Callable[[], object], continue_on_error: bool = False) -> None:
        """With `continue_on_error`, a failure holds back only what depends on it."""
        exists = self.state.has_stack(name)
        with self._workspace() as workspace:
            stack = workspace.open_stack(name, exists)
            if exists and self._repair(stack):
                stack.refresh()
            require_locks()
            stack.up(
                program=_returning_nothing(program),
                on_output=self._report,
                color="never",
                continue_on_error=continue_on_error,
            )

    def preview(self, name: str, program: Callable[[], object], exists: bool) -> list[ResourceChange]:
        """Changes nothing. A stack that does not exist is made in a temporary folder."""
        steps: dict[str, ResourceChange] = {}

        def note(event: automation.EngineEvent) -> None:
            step = event.resource_pre_event.metadata if event.resource_pre_event else None
            if step and step.op.value in _OPERATIONS and not step.type.startswith(("pulumi:", "trainctl:")):
                resource = step.urn.rpartition("::")[2]
                steps[step.urn] = ResourceChange(name, step.op.value, step.type, resource, tuple(step.diffs or ()))

        with tempfile.TemporaryDirectory(prefix="trainctl-") as scratch:
            engine = self if exists else dataclasses.replace(self, backend=f"file://{scratch}")
            with engine._workspace() as workspace:
                stack = workspace.open_stack(name, exists)
                stack.preview(program=_returning_nothing(program), on_event=note, refresh=exists, color="never")
        return sorted(steps.values(), key=lambda change: (change.type, change.name))

    def repair(self, name: str) -> None:
        if not self.state.has_stack(name):
            return
        with self._workspace() as workspace:
            if self._repair(stack := workspace.open_stack(name)):
                stack.refresh()

    def destroy(self, name: str) -> None:
        """Removes the stack and its resources."""
        with self._workspace() as workspace:
            stack = workspace.open_stack(name)
            self._repair(stack)
            require_locks()
            stack.destroy(refresh=self.exists is None, on_output=self._report, color="never", remove=True)

    def _repair(self, stack: automation.Stack) -> bool:
        """Breaks the lock, and records what was being created as if it had been. A refresh then checks that.

        Pulumi itself forgets an interrupted creation: its `destroy` would succeed and leave the VMs running.
        """
        if self.state.is_settled(stack.name):
            return False
        require_locks()
        stack.cancel()
        state = stack.export_stack()
        pending = (state.deployment or {}).get("pending_operations")
        if not pending:
            return False
        assert state.deployment
        resources = list(state.deployment.get("resources") or [])
        recorded = {resource["urn"] for resource in resources}
        for operation in pending:
            resource = operation["resource"]
            if operation["type"] == "creating" and resource["urn"] not in recorded and _is_in_cloud(resource):
                outputs = self.known_outputs(resource["type"], resource["inputs"])
                if self.exists is None or self.exists(outputs["id"]):
                    resources.append(resource | {"id": outputs["id"], "outputs": resource["inputs"] | outputs})
        repaired = {**state.deployment, "resources": resources, "pending_operations": []}
        require_locks()
        stack.import_stack(automation.Deployment(state.version, repaired))
        return True

    def _report(self, line: str) -> None:
        if done := re.search(r" (?!pulumi|trainctl)[a-z-]+:\S+:(\w+) (\S+) (created|updated|deleted)", line):
            self.progress.note(f"{done[3]} {done[1]} {done[2]}")

    @contextlib.contextmanager
    def _workspace(self) -> Iterator[_Workspace]:
        mark = secrets.token_hex(8)
        env = {
            **self.env,
            MARKER: mark,
            "PULUMI_BACKEND_URL": self.backend,
            "PULUMI_CONFIG_PASSPHRASE": "",  # the state holds no secret, so teammates need share nothing
            "PULUMI_SKIP_UPDATE_CHECK": "true",
            # Teammates must find the state under one name, whatever their own settings for Pulumi are.
            **dict.fromkeys(["PULUMI_DIY_BACKEND_ZSTD", "PULUMI_DIY_BACKEND_GZIP"], "false"),
        }
        project = automation.ProjectSettings(PROJECT, "python", backend=automation.ProjectBackend(self.backend))
        command = find_engine(self.progress)
        require_locks()
        # An engine that outlived its launcher would go on creating things while a teammate destroys them.
        with (
            tempfile.TemporaryDirectory(prefix="trainctl-") as folder,
            processes.dying_with_caller(MARKER, mark),
            on_lost_lock(lambda: processes.kill_marked(MARKER, mark)),
        ):
            try:
                yield _Workspace(folder, env_vars=env, project_settings=project, pulumi_command=command)
            except automation.CommandError as error:
                require_locks()
                raise self.explain(_first_error(str(error))) from None


def find_engine(progress: Progress) -> automation.PulumiCommand:
    advice = "Install a current one (https://www.pulumi.com/docs/install/), and put it on PATH."
    try:
        if path := shutil.which("pulumi"):
            return _engine_at(path)
        if not os.path.isdir(os.path.expanduser("~/.pulumi/versions")):
            progress.phase("Installing Pulumi's engine in ~/.pulumi")
        return automation.PulumiCommand.install()
    except (OSError, subprocess.SubprocessError, automation.InvalidVersionError) as error:
        raise CloudError(f"Pulumi's engine is not usable: {error}. {advice}") from None


@functools.cache
def _engine_at(path: str) -> automation.PulumiCommand:
    """Finding the engine's version starts it."""
    return automation.PulumiCommand()


def engine_check() -> Check:
    if not shutil.which("pulumi"):
        return Check("engine", "warning", "Pulumi is not on PATH. A launch uses or installs one in ~/.pulumi.")
    return Check("engine", "ok", f"Pulumi {find_engine(Progress()).version}")


def _returning_nothing(program: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        program()

    return run


def _is_in_cloud(resource: dict[str, Any]) -> bool:
    return bool(resource.get("custom")) and not resource["type"].startswith("pulumi:")


def _first_error(output: str) -> str:
    """The engine prints its whole progress, then each error twice."""
    for match in re.finditer(r"(?m)^\s*(?:stderr: )?error: (.*(?:\n\s+\* .*)*)", output):
        text = re.sub(r"\d+ errors? occurred:\s+\* ", "", match[1]).strip()
        if not re.fullmatch(r"(update|preview|destroy) failed", text):
            return " ".join(text.split())
    return " ".join(output.split())[-500:]
