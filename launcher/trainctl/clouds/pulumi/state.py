"""The bucket that holds Pulumi's state, the locks on its stacks, and what the workspace was made from."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trainctl.errors import UsageError
from trainctl.records import codec
from trainctl.records.timings import Timings
from trainctl.spec.workspace import FILE_NAME
from trainctl.store.bucket import Bucket, NoSuchBucket, read_record
from trainctl.store.lock import Busy, LeaseLock, require_locks
from trainctl.system.progress import Progress

PROJECT = "trainctl"
WORKSPACE = "workspace"
_RECORD = "workspace.json"


def run_stack(run_id: str) -> str:
    return f"run-{run_id}"


@dataclass(frozen=True)
class WorkspaceRecord:
    """This is written once the workspace is whole. `shape` has the settings that it was made with."""

    shape: dict[str, Any]


@dataclass(frozen=True)
class StateBucket:
    bucket: Bucket
    timings: Timings

    def applied_settings(self) -> dict[str, Any] | None:
        record = read_record(self.bucket, WorkspaceRecord, _RECORD)
        return record.shape if record else None

    def put_applied_settings(self, settings: dict[str, Any] | None) -> None:
        require_locks()
        if settings is None:
            self.bucket.delete(_RECORD)
        else:
            self.bucket.put(_RECORD, codec.encode(WorkspaceRecord(settings)))

    def require_settings(self, wanted: dict[str, Any], label: str) -> None:
        """Someone who lacks the team's workspace file must not change the team's grants by launching a run."""
        applied = self.applied_settings() or {}
        if differences := [
            f"{name} is {applied.get(name)}, not {value}"
            for name, value in wanted.items()
            if applied.get(name) != value and name != "failover"  # without that, a run has one placement
        ]:
            raise UsageError(
                f"The workspace in {label} was made with other settings: {'; '.join(differences)}. "
                f"Use your team's {FILE_NAME}, or apply yours with 'trainctl workspace up'."
            )

    def why_no_failover(self, is_allowed: bool, cloud: str) -> str | None:
        """`is_allowed` is what the workspace file says. A workspace that does not exist yet will be made to match."""
        if not is_allowed:
            return "The workspace's watchdog lacks the rights. docs/platform-teams.md says how to grant them."
        applied = self.applied_settings()
        if applied is not None and not applied.get("failover"):
            return f"The workspace was made without the rights for that. Run 'trainctl workspace up --cloud {cloud}'."
        return None

    def lock_workspace(self, progress: Progress) -> contextlib.AbstractContextManager[None]:
        lock = LeaseLock(self.bucket, WORKSPACE, self.timings)
        return lock.held(lambda: progress.phase("Waiting for another trainctl that is changing the workspace"))

    @contextlib.contextmanager
    def abandoned(self, name: str, unfinished: bool = False) -> Iterator[bool]:
        """Yields True, with the lock held, if a launcher died while it was changing the stack."""
        lock = LeaseLock(self.bucket, name, self.timings)
        with contextlib.ExitStack() as held:
            try:
                if abandoned := unfinished or lock.is_taken() or bool(self.bucket.items(_locks(name))):
                    held.enter_context(lock.held(waiting=None))
            except (Busy, NoSuchBucket):
                abandoned = False
            yield abandoned

    def has_stack(self, name: str) -> bool:
        """Reads the state directly, which saves starting an engine."""
        return any(self.bucket.exists(f"{_checkpoint(name)}{suffix}") for suffix in ("", ".gz", ".zst"))

    def is_settled(self, name: str) -> bool:
        """Whether the stack has no lock and no interrupted operation. A compressed state is left to the engine."""
        checkpoint = self.bucket.get(_checkpoint(name))
        if checkpoint is None or b"pending_operations" in checkpoint:
            return False
        return not self.bucket.items(_locks(name))

    def forget_stack(self, name: str) -> None:
        """Deletes what Pulumi keeps of a removed stack: copies, history, and the lock of a killed removal."""
        require_locks()
        for folder in (_locks(name), f".pulumi/backups/{PROJECT}/{name}", f".pulumi/history/{PROJECT}/{name}"):
            self.bucket.delete_folder(folder)
        self.bucket.delete(f"{_checkpoint(name)}.bak")


def _checkpoint(stack: str) -> str:
    return f".pulumi/stacks/{PROJECT}/{stack}.json"


def _locks(stack: str) -> str:
    return f".pulumi/locks/organization/{PROJECT}/{stack}"
