"""What this machine remembers of its launches: the folder and the account of each."""

import contextlib
import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainctl.errors import RecordError
from trainctl.records import codec
from trainctl.spec.workspace import CLOUDS
from trainctl.store.bucket import Bucket
from trainctl.system.home import home


@dataclass(frozen=True)
class LaunchRecord:
    id: str
    name: str
    at: float
    cloud: str
    account: dict[str, str]
    folders: tuple[str, ...]
    """The current folder and the spec's."""
    withdrawn: bool = False
    """The run was destroyed before its job was recorded. A launcher that is still at work must not go on."""


def _store() -> Bucket:
    return Bucket.folder(home())


def _key(run_id: str) -> str:
    return f"launches/{run_id}.json"


def remember(launch: LaunchRecord) -> None:
    _store().put(_key(launch.id), codec.encode(launch))


def withdraw(launch: LaunchRecord) -> None:
    remember(dataclasses.replace(launch, withdrawn=True))


def forget(run_id: str) -> None:
    _store().delete(_key(run_id))


def _read(path: Path) -> LaunchRecord:
    """A record of a newer format is used if it has these fields, since it only says where to look for the run."""
    try:
        launch = codec.build(LaunchRecord, json.loads(path.read_bytes()), str(path))
        if launch.id == path.stem and launch.cloud in CLOUDS and isinstance(launch.account, dict) and launch.at > 0:
            return launch
    except FileNotFoundError:
        raise
    except (OSError, ValueError, TypeError, RecordError):
        pass
    raise RecordError(f"{path} is damaged, so the folder of {path.stem} is unknown. Name that run, or delete the file.")


def recall(run_id: str) -> LaunchRecord | None:
    with contextlib.suppress(FileNotFoundError, RecordError):
        return _read(home() / _key(run_id))
    return None


def last_change() -> int:
    """Returns when a launch was last remembered or forgotten, in nanoseconds since the epoch."""
    with contextlib.suppress(OSError):
        return (home() / "launches").stat().st_mtime_ns
    return 0


def all_launches(damaged: Callable[[str, RecordError], None] = lambda run_id, error: None) -> list[LaunchRecord]:
    """The newest comes first. A damaged record hides no other."""
    remembered = []
    for path in (home() / "launches").glob("*.json"):
        try:
            remembered.append(_read(path))
        except FileNotFoundError:
            pass
        except RecordError as error:
            damaged(path.stem, error)
    return sorted(remembered, key=lambda launch: -launch.at)
