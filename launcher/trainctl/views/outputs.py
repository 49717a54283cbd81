"""A run's outputs: the union of its nodes' files."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from trainctl.errors import UsageError
from trainctl.records import keys
from trainctl.spec.faults import either, quoted
from trainctl.store.bucket import Item
from trainctl.views.runs import Run


@dataclass(frozen=True)
class Outputs:
    files: dict[str, Item]
    hidden: list[str]
    """Names under which another node of the last attempt has a file too."""

    def below(self, path: str, run: Run) -> dict[str, Item]:
        """A file under its own name, or a folder's files under their paths within it."""
        top = PurePosixPath(path)
        if str(top) in self.files:
            return {top.name: self.files[str(top)]}
        inside = (PurePosixPath(name) for name in self.files if top in PurePosixPath(name).parents)
        if found := {str(name.relative_to(top)): self.files[str(name)] for name in inside}:
            return found
        tops = sorted({PurePosixPath(name).parts[0] for name in self.files})
        advice = f"Give {either(tops[:8])}, or '.' for all." if tops else "It has none at all."
        raise UsageError(f"{run.job.id} has no output {quoted(path)}. {advice}")


def outputs(run: Run, rank: int | None = None) -> Outputs:
    """On a clash the later attempt wins, and within an attempt the lowest rank."""
    attempts, folder = run.store.replay().attempts, run.store.keys.outputs
    nodes = [
        member.node
        for attempt in reversed(attempts)
        for index, member in enumerate(attempt.start.members)
        if rank in (None, index)
    ]
    current = {member.node for member in attempts[-1].start.members} if attempts else set()
    by_node: dict[str, list[tuple[str, Item]]] = {node: [] for node in nodes}
    for item in run.store.bucket.items(folder):
        node, _, key = item.key.removeprefix(f"{folder}/").partition("/")
        if node in by_node and is_inside(name := keys.unescape(key)):
            by_node[node].append((name, item))
    files: dict[str, Item] = {}
    folders: set[str] = set()
    hidden: set[str] = set()
    for node, found in by_node.items():
        for name, item in found:
            parents = set(map(str, PurePosixPath(name).parents))
            if name not in files and name not in folders and files.keys().isdisjoint(parents):
                files[name] = item
                folders |= parents
            elif node in current:
                hidden.add(name)
    return Outputs(files, sorted(hidden))


def is_inside(name: str) -> bool:
    """Any job in the workspace can write any key, and a download must stay in its folder."""
    return "\0" not in name and all(part not in ("", ".", "..") for part in name.split("/"))
