"""What this machine remembers of its launches: the folder and the account of each."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from trainctl.home import home
from trainctl.records import codec
from trainctl.store.bucket import Bucket


@dataclass(frozen=True)
class Remembered:
    id: str
    name: str
    at: float
    cloud: str
    account: dict[str, str]
    folders: tuple[str, ...]
    """The current folder and the spec's."""
    withdrawn: bool = False
    """Destroyed before its job was recorded. A launcher that is still at work must not go on."""


def _store() -> Bucket:
    return Bucket.folder(home())


def _key(run_id: str) -> str:
    return f"launches/{run_id}.json"


def remember(launch: Remembered) -> None:
    _store().put(_key(launch.id), codec.encode(launch))


def withdraw(launch: Remembered) -> None:
    remember(dataclasses.replace(launch, withdrawn=True))


def forget(run_id: str) -> None:
    _store().delete(_key(run_id))


def recall(run_id: str) -> Remembered | None:
    data = _store().get(_key(run_id))
    return None if data is None else codec.decode(Remembered, data, str(home() / _key(run_id)))


def all_launches() -> list[Remembered]:
    """The newest first."""
    found = []
    for path in (home() / "launches").glob("*.json"):
        with contextlib.suppress(FileNotFoundError):
            found.append(codec.decode(Remembered, path.read_bytes(), str(path)))
    return sorted(found, key=lambda launch: -launch.at)


def launched_here() -> list[Remembered]:
    return [launch for launch in all_launches() if str(Path.cwd()) in launch.folders]
