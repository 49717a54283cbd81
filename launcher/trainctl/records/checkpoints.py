"""Checkpoints in the bucket: what each node offers, and the manifest that the offers of one round make."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from trainctl.sdk import contract

_NUMBERED = re.compile(r"(?i)(steps?|epochs?|iter(?:ation)?s?|updates?|checkpoint|ckpt)[-_=]?(\d+)")


@dataclass(frozen=True)
class SavedFile:
    path: str
    blob: str = ""
    """ATTEMPT-ROUND-TOKEN. No two uploads have one name, so a blob that nothing refers to is never needed again."""
    size: int = 0
    sha256: str = ""
    mode: int = 0o644
    modified_ns: int = 0
    link: str | None = None
    rank: int = 0
    """Of the node that wrote it."""

    @property
    def entry(self) -> str:
        """The name at the top of the folder."""
        return self.path.partition("/")[0]


@dataclass(frozen=True)
class Offer:
    """How one node's folder differs from what it began the attempt with."""

    written: tuple[SavedFile, ...] = ()
    deleted: tuple[str, ...] = ()
    """Files that have gone from an entry."""
    removed: tuple[str, ...] = ()
    """Entries that have gone."""
    busy: tuple[str, ...] = ()
    """Entries that may not be whole."""
    needs: dict[str, list[str]] = field(default_factory=dict)
    """For each of the library's entries, all of its files, whichever node has them."""
    step: int | None = None
    """How far the job had come."""


@dataclass(frozen=True)
class Manifest:
    files: tuple[SavedFile, ...] = ()
    step: int | None = None


@dataclass(frozen=True)
class Rules:
    nodes: int
    ranks: int
    keep: int


Entries = dict[str, dict[str, SavedFile]]


def _entries(files: Iterable[SavedFile]) -> Entries:
    """Of two files with one path, the later wins."""
    found: Entries = defaultdict(dict)
    for file in files:
        found[file.entry][file.path] = file
    return dict(found)


def _is_library(name: str, files: Mapping[str, SavedFile]) -> bool:
    return contract.step_of(name) is not None and f"{name}/{contract.INDEX}" in files


def merge(previous: Manifest, offers: Mapping[int, Offer], rules: Rules, final: bool) -> Manifest | None:
    """None if nothing new is whole. `offers` is by rank, and lacks the nodes that were lost."""
    old = _entries(previous.files)
    offered = _entries(file for rank in sorted(offers, reverse=True) for file in offers[rank].written)
    needs = {name: paths for offer in offers.values() for name, paths in offer.needs.items()}

    library = {name: files for name, files in old.items() if _is_library(name, files)}
    library |= {name: offered[name] for name in needs if offered[name].keys() >= set(needs[name])}
    newest = sorted(library, key=lambda name: contract.step_of(name) or 0)[-1:]
    scripts = {name: files for name, files in old.items() if name not in library}
    own = _merge_scripts(scripts, {name: offered[name] for name in offered.keys() - needs.keys()}, offers, rules)
    new = own | {name: library[name] for name in newest}

    if new == old or not (final or any(old.get(name) != files for name, files in new.items())):
        return None
    numbers = [int(number) for name in own for word, number in _NUMBERED.findall(name) if "epoch" not in word.lower()]
    reached = [offer.step for offer in offers.values() if offer.step is not None]
    step = contract.step_of(newest[0]) if newest else max(numbers or reached, default=None)
    return Manifest(tuple(files[path] for _, files in sorted(new.items()) for path in sorted(files)), step)


def _merge_scripts(old: Entries, offered: Entries, offers: Mapping[int, Offer], rules: Rules) -> Entries:
    lost = set(range(rules.nodes)) - offers.keys()
    writers = {file.rank for files in old.values() for file in files.values()}
    if lost and (not writers or lost & writers):  # a lost node may have had a part of any entry
        return old
    busy = {name for offer in offers.values() for name in offer.busy}
    removed = {name for offer in offers.values() for name in offer.removed}
    deleted = {path for offer in offers.values() for path in offer.deleted}
    new = dict(old)
    for name in offered.keys() - busy - removed:
        was_folder, is_folder = (name not in files for files in (old.get(name, {}), offered[name]))
        kept = old.get(name, {}) if was_folder and is_folder else {}
        new[name] = {path: file for path, file in kept.items() if path not in deleted} | offered[name]
    for name in (removed & new.keys()) - busy:
        if any(_replaces(files, new[name]) for other, files in new.items() if other not in removed):
            del new[name]
    for name in superseded(new, rules):
        del new[name]
    for name, files in list(new.items()):  # such as `latest`, before what it points to is published
        target = posixpath.normpath(files[name].link or name) if name in files else name
        if not target.startswith(("/", "..")) and target.partition("/")[0] not in new:
            new.pop(name)
            new |= {name: old[name]} if name in old else {}
    return new


def _replaces(newer: Mapping[str, SavedFile], older: Mapping[str, SavedFile]) -> bool:
    """A log file that grows is newer than a deleted checkpoint too, but much smaller."""
    times, sizes = (
        [total(getattr(file, field) for file in files.values()) for files in (newer, older)]
        for total, field in ((max, "modified_ns"), (sum, "size"))
    )
    return bool(times[0] >= times[1] and 2 * sizes[0] >= sizes[1])


def superseded(names: Iterable[str], rules: Rules) -> set[str]:
    """Of each series like `checkpoint-500`, all but the newest `keep`. Other names may be parts of one checkpoint."""
    series: dict[str, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for name in names:
        if numbers := tuple(int(number) for _, number in _NUMBERED.findall(name)):
            series[re.sub(r"-?\d+(\.\d+)?", "#", name)][name] = numbers
    found: set[str] = set()
    for members in series.values():
        generations = sorted(set(members.values()))
        if max(generations[-1]) >= rules.ranks:  # else `ckpt-3` may be rank 3's
            found |= {name for name, numbers in members.items() if numbers not in generations[-rules.keep :]}
    return found


def blob_name(attempt: int, round_number: int, token: str) -> str:
    return f"{attempt}-{round_number}-{token}"


def garbage(blobs: Iterable[str], attempt: int, round_number: int, needed: Iterable[SavedFile]) -> set[str]:
    """After this round. Blobs of later rounds may be on their way into a manifest."""
    earlier = (name for name in blobs if tuple(map(int, name.split("-")[:2])) <= (attempt, round_number))
    return set(earlier) - {file.blob for file in needed}
