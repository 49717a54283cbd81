"""Keeps track of a node's workdir from one run to the next, for `keep_nodes`. On other nodes it does nothing."""

from pathlib import Path

from trainctl.agent.node import Node
from trainctl.agent.runtime import workdir
from trainctl.agent.runtime.pristine import Pristine
from trainctl.agent.runtime.setup_digest import setup_digest
from trainctl.agent.runtime.workdir import WorkdirRecord
from trainctl.records import codec
from trainctl.sdk.hooks import link
from trainctl.system.folders import remove


class Successor:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._owner, self._record = node.folder / "run-id", node.folder / "workdir.json"
        self._code, self._digest = frozenset[str](), ""

    @property
    def is_new(self) -> bool:
        """Says whether the node's folders may still be as an earlier run left them."""
        job = self._node.job
        return bool(job.on) and not (self._owner.exists() and self._owner.read_text() == job.id)

    def note_code(self) -> None:
        """Call this when the workdir has the code, and nothing else."""
        node = self._node
        self._record.unlink(missing_ok=True)
        if node.job.keep_nodes:
            self._code, self._digest = workdir.names_in(node.workdir), setup_digest(node, node.workdir)

    def note_setup(self) -> None:
        if self._node.job.keep_nodes:
            self._write(workdir.record_after_setup(self._node.workdir, self._code, self._digest))

    def clear_earlier_run(self) -> None:
        node, aside = self._node, self._node.folder / "earlier-run"
        Pristine(node).undo()
        remove(node.folder / link.FOLLOWED)
        if (
            (record := self._read())
            and node.workdir.exists()
            and workdir.set_aside_leftovers(node.workdir, record, aside)
        ):
            node.logs.say(f"what the last run left in the workdir is in {aside}, until the next run.")
        self._owner.write_text(node.job.id)

    def reuses_setup(self, code: Path) -> bool:
        """If what `setup` depends on has not changed, moves the code into the workdir. Either way that folder goes."""
        node, record = self._node, self._read()
        if not (record and node.workdir.exists() and record.setup == setup_digest(node, code)):
            remove(code)
            return False
        self._write(workdir.replace_code(node.workdir, record, code))
        if node.job.setup:
            node.logs.say("setup and the files that it names have not changed, so it is not repeated.")
        return True

    def _read(self) -> WorkdirRecord | None:
        return (
            codec.decode(WorkdirRecord, self._record.read_bytes(), str(self._record)) if self._record.exists() else None
        )

    def _write(self, record: WorkdirRecord) -> None:
        (new := self._record.with_suffix(".new")).write_bytes(codec.encode(record))
        new.replace(self._record)
