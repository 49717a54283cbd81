"""A run's states, and the reasons for which it ends."""

from enum import Enum


class Word(str, Enum):
    """An enum whose members print, format and serialise as their values."""

    __str__ = str.__str__
    __format__ = str.__format__  # type: ignore[assignment]


class State(Word):
    QUEUED = "queued"
    PROVISIONING = "provisioning"
    RUNNING = "running"
    RECOVERING = "recovering"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Reason(Word):
    COMPLETED = "completed"
    COMMAND_FAILED = "command_failed"
    SETUP_FAILED = "setup_failed"
    INPUT_FAILED = "input_failed"
    BOOT_FAILED = "boot_failed"
    UPLOAD_FAILED = "upload_failed"
    NO_CAPACITY = "no_capacity"
    QUOTA_EXCEEDED = "quota_exceeded"
    TIME_LIMIT = "time_limit"
    COST_LIMIT = "cost_limit"
    IDLE_GPU = "idle_gpu"
    STALLED = "stalled"
    DESTROYED = "destroyed"
    LOST = "lost"
    EARLIER_RUN_FAILED = "earlier_run_failed"
    """It was launched with `--after`, and that run did not succeed."""
    NO_METRIC = "no_metric"
    """A trial's command succeeded, and gave no finite value."""
    PRUNED = "pruned"

    @property
    def state(self) -> State:
        if self in (Reason.DESTROYED, Reason.PRUNED, Reason.EARLIER_RUN_FAILED):
            return State.CANCELLED
        return State.SUCCEEDED if self is Reason.COMPLETED else State.FAILED
