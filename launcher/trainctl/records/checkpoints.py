"""The records of checkpoints: what each node offers in a round, and the manifests that the offers make."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from trainctl.sdk import contract

WORKDIR = ".trainctl-workdir/"
"""The path of a file from `checkpoints.paths` begins with this. All others are relative to the checkpoint folder."""
FOREVER = 1e15


@dataclass(frozen=True)
class SavedFile:
    path: str
    blob: str = ""
    """This is ATTEMPT-ROUND-TOKEN. No two uploads share a name, so an unreferenced blob is never needed again."""
    size: int = 0
    sha256: str = ""
    mode: int = 0o644
    modified_ns: int = 0
    link: str | None = None
    rank: int = 0
    """The node of this rank wrote the file."""
    appended: dict[str, int] = field(default_factory=dict)
    """A log goes on in these blobs. Each is given with the offset at which it begins."""

    @property
    def entry(self) -> str:
        """Returns the first component of the path."""
        return self.path.partition("/")[0]

    @property
    def blobs(self) -> list[str]:
        """Returns the blobs that hold the file's content, in order. A link has none."""
        return [self.blob, *self.appended] if self.blob else []


@dataclass(frozen=True)
class Snapshot:
    """How the script's files on one node differed, for a time, from those that the attempt began with."""

    written: tuple[SavedFile, ...] = ()
    deleted: tuple[str, ...] = ()
    removed_folders: dict[str, float] = field(default_factory=dict)
    """Each maps to when it was seen to be gone. On a shared disk, the other nodes' files in it would be gone too."""
    named: tuple[str, ...] = ()
    """These words are in the node's links and pointer files. A save that one of them names is never pruned."""
    newest: tuple[str, ...] = ()
    """The node's newest save wrote these paths."""
    began: float = 0
    """That save began at this time."""
    since: float = 0
    until: float = FOREVER
    """The files were unchanged from `since` to `until`, while the job was healthy."""
    quiet: float = FOREVER
    """All nodes must have been unchanged together for this long."""
    has_rewritten: bool = False
    """The newest save has replaced a file under its own name."""
    has_deleted_save: bool = False
    """The script has deleted from its last save, and has written nothing since."""
    is_doubtful: bool = False
    """Nothing shows that the script had finished its save."""
    fault: str | None = None
    """This says why the save is known to be unfinished."""
    step: int | None = None
    """The job had reached this step."""


@dataclass(frozen=True)
class NodeManifest:
    """One node's part of a round. All that it names is in the bucket."""

    written: tuple[SavedFile, ...] = ()
    """These are the node's files of the library's checkpoints."""
    needs: dict[str, list[str]] = field(default_factory=dict)
    """This lists all files of each of the library's checkpoints, whichever node has them."""
    settled: Snapshot = Snapshot()
    """These are the script's files at the node's newest quiet moment."""
    last: Snapshot | None = None
    """This is what the job left when it was interrupted, if that is newer."""
    logs: tuple[SavedFile, ...] = ()
    deleted_logs: tuple[str, ...] = ()

    @property
    def files(self) -> Iterator[SavedFile]:
        yield from (*self.written, *self.settled.written, *self.logs)
        if self.last:
            yield from self.last.written


@dataclass(frozen=True)
class Manifest:
    """The files of a restore point, or the run's logs."""

    files: tuple[SavedFile, ...] = ()
    step: int | None = None
    last_save: tuple[str, ...] = ()
    """These files of the script differ from the previous restore point."""
    usual: tuple[str, ...] = ()
    """Both this save and the one before it wrote names of these patterns."""
    pruned: tuple[str, ...] = ()
    """`checkpoints.keep` has removed these blobs from the bucket, though a node still has their files."""
    round: str = ""
    """This makes the manifest's name unique, so that deleting an old one cannot race with a new use of it."""


Files = dict[str, SavedFile]


def by_path(files: Iterable[SavedFile]) -> Files:
    """Of two files with one path, the later wins."""
    return {file.path: file for file in files}


def library_entries(paths: Iterable[str]) -> set[str]:
    """Returns the top-level folders that are checkpoints of `trainctl.Checkpointer`."""
    indexed = (path.removesuffix(f"/{contract.INDEX}") for path in paths if path.endswith(f"/{contract.INDEX}"))
    return {entry for entry in indexed if contract.step_of(entry) is not None}


def shards_of(files: Collection[SavedFile]) -> list[SavedFile]:
    """Returns the files of the library's checkpoints that each hold one rank's part."""
    entries = library_entries(file.path for file in files)
    return [file for file in files if file.entry in entries and contract.is_of_one_rank(file.path.partition("/")[2])]


def folders_of(path: str) -> Iterator[str]:
    """Yields the folders that hold the path, innermost first."""
    while path := path.rpartition("/")[0]:
        yield path


def shown(path: str) -> str:
    """Returns the path as its user knows it."""
    return path.removeprefix(WORKDIR)


def blob_name(attempt: int, round_number: int, token: str) -> str:
    return f"{attempt}-{round_number}-{token}"


def is_inherited(file: SavedFile) -> bool:
    """Says whether the file was copied from an earlier run, which happens before attempt 1."""
    return file.blob.startswith(blob_name(0, 0, ""))


def garbage(blobs: Iterable[str], attempt: int, round_number: int, needed: Iterable[SavedFile]) -> set[str]:
    """Returns the blobs that may be deleted after this round. Those of later rounds may yet enter a manifest."""
    earlier = (name for name in blobs if tuple(map(int, name.split("-")[:2])) <= (attempt, round_number))
    return set(earlier) - {blob for file in needed for blob in file.blobs}
