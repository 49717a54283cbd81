"""Writing and reading one checkpoint, across ranks that share no disk.

state.pt      {"step", "state": each object's state, "ranks": what differs on each rank}, by one rank
rank-N.pt     what differs on rank N, where that is too large to send to one rank
shards/       what is sharded, as torch.distributed.checkpoint writes it
"""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from trainctl.sdk import contract, folder
from trainctl.sdk.borrowing import ByteRange, borrow, shard_reader
from trainctl.sdk.fingerprint import Fingerprint, fingerprint
from trainctl.sdk.ranks import Ranks
from trainctl.sdk.state import Buffers, TrainingState, whole

MAX_GATHERED = 64 * 2**20
_SHARED, _SHARDS = "state.pt", "shards"

_SHARDED = "/sharded"
"""The sharded objects are compared as one part of this name."""


@dataclass(frozen=True)
class _Saved:
    """What this rank last saved or loaded. For each part it has a fingerprint, or else the copy that was written."""

    step: int
    fingerprints: dict[str, Fingerprint]
    copies: dict[str, Any]

    def has(self, name: str, part: Any) -> bool:
        if name in self.fingerprints:
            return fingerprint(part) == self.fingerprints[name]
        return name in self.copies and fingerprint(part, on_cpu=True) == fingerprint(self.copies[name], on_cpu=True)


class Saver:
    def __init__(self, directory: Path, objects: dict[str, Any], keep: int) -> None:
        self.ranks = Ranks()
        self._in_background = Ranks()
        self._directory = directory
        self._state = TrainingState(objects)
        self._keep = keep
        self._shared_buffers, self._own_buffers, self._shard_buffers = Buffers(), Buffers(), Buffers()
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None
        self._saved: _Saved | None = None

    def has_saved(self, step: int) -> bool:
        """Says whether this step is on disk with the state that every rank has now. Every rank must call it."""
        self.wait()
        saved, unchanged = self._saved, False
        if saved and saved.step == step:
            unchanged = all(saved.has(name, part) for name, part in self._learned().items())
        return all(self.ranks.exchange(unchanged))

    def _learned(self) -> dict[str, Any]:
        parts = self._state.learned_parts()
        if self._state.is_sharded:
            parts[_SHARDED] = self._state.shards()
        return parts

    def save(self, step: int, last: bool) -> None:
        """Returns once the state is copied. The `last` is written before this returns, and needs no copy."""
        self.wait()
        ranks, parts, target = self.ranks, self._state.parts(), folder.unfinished(self._directory, step)
        prints = {name: fingerprint(part) for name, part in parts.items()} if ranks.size > 1 else {}
        leaving = os.path.exists(os.environ.get(contract.NOTICE_FILE, ""))
        all_prints, all_leaving, save_ids = zip(*ranks.exchange((prints, leaving, os.urandom(8).hex())))
        # What every rank has is written by one that is staying, which has all the time that it needs.
        writer = next((rank for rank, leaves in enumerate(all_leaving) if not leaves), 0)
        differing = [name for name in prints if len({theirs[name].digest for theirs in all_prints}) > 1]
        gathered = sum(theirs[name].size for theirs in all_prints for name in differing) <= MAX_GATHERED
        together = self._state.is_sharded or not gathered
        if together or ranks.rank == writer:
            target.mkdir(parents=True, exist_ok=True)

        self._saved = None  # its copies are about to be overwritten
        own = self._own_buffers.copy({name: parts[name] for name in differing})
        of_ranks = self._gather(own if gathered else None, writer)
        files: dict[str, object] = {} if gathered else {f"rank-{ranks.rank}.pt": own}
        copies = {}
        if ranks.rank == writer:
            copies = {} if last else self._shared_buffers.copy(parts)
            files[_SHARED] = {"format": folder.FORMAT, "step": step, "state": whole(copies or parts), "ranks": of_ranks}
        shards = self._state.shards() if self._state.is_sharded else None
        if shards and not last:
            shards = copies[_SHARDED] = self._shard_buffers.copy(shards)
        self._saved = _Saved(step, prints, copies)
        if files or together:
            arguments = (step, save_ids[0], files, shards, together)
            self._thread = threading.Thread(target=self._write, args=arguments, daemon=True)
            self._thread.start()
        if last:
            ranks.exchange(None)  # by now the folder exists wherever it will
            self.wait()
            # torchrun would kill a writer soon after its sibling has exited.
            while folder.is_being_saved(self._directory, step):
                time.sleep(0.02)

    def _gather(self, own: dict[str, Any] | None, writer: int) -> list[Any]:
        """The parts travel as torch.save writes them, since plain pickle cannot read a float8 tensor back."""
        if self.ranks.size == 1:
            return [own]
        torch.save(own, packed := io.BytesIO())
        return [torch.load(io.BytesIO(data), weights_only=False) for data in self.ranks.send(packed.getvalue(), writer)]

    def wait(self) -> None:
        if self._thread:
            self._thread.join()
        error, self._error = self._error, None
        if error:
            self._saved = None
            raise RuntimeError(f"A checkpoint could not be written to {self._directory}: {error}") from error

    def finish(self) -> None:
        """Waits for the last write at exit. An error is only printed, since the training is over."""
        try:
            self.wait()
        except RuntimeError as error:
            print(f"trainctl: {error}. To be sure of the last one, end with checkpoint.save().", file=sys.stderr)
        self.ranks.close()
        self._in_background.close()

    def _write(
        self, step: int, save_id: str, files: dict[str, object], shards: dict[str, Any] | None, together: bool
    ) -> None:
        ranks, target = self._in_background, folder.unfinished(self._directory, step)
        try:
            for name, content in files.items():
                torch.save(content, target / name)
            written = [target / name for name in files]
            if shards is not None:
                from torch.distributed.checkpoint.filesystem import FileSystemWriter
                from torch.distributed.checkpoint.state_dict_saver import save

                save(shards, storage_writer=FileSystemWriter(target / _SHARDS), process_group=ranks.group)
                written += target.glob(f"{_SHARDS}/__{ranks.rank}_*")
                if ranks.rank == 0:
                    written.append(target / _SHARDS / ".metadata")
            listed = {str(path.relative_to(target)): folder.described(path) for path in written}
            everyones = ranks.exchange(listed) if together else [listed]
            all_files = {name: about for listing in everyones for name, about in listing.items()}
            folder.write_index(self._directory, step, save_id, all_files, ranks.rank)
            if together:
                ranks.exchange(None)
            folder.commit(self._directory, step, self._keep)
        except BaseException as error:  # torch.distributed.checkpoint's own is no Exception
            shutil.rmtree(target, ignore_errors=True)
            self._error = error

    def load(self) -> int:
        self.wait()
        folder.tidy(self._directory)
        listed = self.ranks.exchange(contract.saved_steps(self._directory))
        if any(listed) and not all(listed):
            raise RuntimeError(f"Only some ranks find a checkpoint in {self._directory}. Copy it to every node.")
        for step in (step for step in listed[0] if all(step in others for others in listed)):
            entry, parts, fault = self._directory / contract.entry_name(step), {}, None
            try:
                with self._scratch() as scratch:
                    parts = self._read(entry, Path(scratch))
            except folder.DamagedSave as error:
                fault = str(error)
            faults, save_ids = zip(*self.ranks.exchange((fault, folder.save_id(entry))))
            fault = next(filter(None, faults), None)
            if not fault and len(set(save_ids)) > 1:
                fault = "the nodes have different saves of it"
            if not fault:
                self._load_shards(entry)
                self._state.load(parts)
                self._note_loaded(step)
                return step
            self._warn(f"{entry} is damaged ({fault}), so the checkpoint before it is used.")
        return 0

    def _note_loaded(self, step: int) -> None:
        self._saved = None
        # Some objects, such as ZeroRedundancyOptimizer, give their state only when the script has prepared them.
        with contextlib.suppress(Exception):
            self._saved = _Saved(step, {name: fingerprint(part) for name, part in self._learned().items()}, {})

    @property
    def _is_restored_by_agent(self) -> bool:
        return str(self._directory) == os.environ.get(contract.CHECKPOINT_DIR) and contract.STEP_FILE in os.environ

    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=os.environ.get(contract.SCRATCH_DIR))

    def _own_file(self, entry: Path, scratch: Path) -> Path:
        """Returns this rank's `rank-N.pt`, and fetches it if another node has it. Every rank must call this."""
        sizes = {name: size for name, size in folder.sizes(entry).items() if name.startswith("rank-")}
        name = f"rank-{self.ranks.rank % max(1, len(sizes))}.pt"
        is_elsewhere = self._is_restored_by_agent and name in sizes and not (entry / name).exists()
        borrow(self.ranks, entry, [ByteRange(name, 0, sizes[name])] if is_elsewhere else [], scratch)
        return (scratch if is_elsewhere else entry) / name

    def _read(self, entry: Path, scratch: Path) -> dict[str, Any]:
        own_file = self._own_file(entry, scratch)
        if not self._is_restored_by_agent:  # the agent has just checked the files
            folder.verify(entry)
        saved = _loaded(entry / _SHARED)
        if len(saved["ranks"]) != self.ranks.size:
            self._warn(f"{entry} was saved by {len(saved['ranks'])} rank(s), so data and randomness will differ.")
        own = saved["ranks"][self.ranks.rank % len(saved["ranks"])]
        return dict(saved["state"] | (_loaded(own_file) if own is None else own))

    def _load_shards(self, entry: Path) -> None:
        if self._state.is_sharded:
            from torch.distributed.checkpoint.state_dict_loader import load

            with self._scratch() as scratch:
                reader = shard_reader(self.ranks, entry / _SHARDS, Path(scratch))
                load(shards := self._state.shards(), storage_reader=reader, process_group=self.ranks.group)
            self._state.load_shards(shards)

    def _warn(self, text: str) -> None:
        if self.ranks.rank == 0:
            print(f"trainctl: warning: {text}", file=sys.stderr)


def _loaded(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=False)  # NumPy's generator is no tensor
    except (OSError, RuntimeError, EOFError) as error:
        raise folder.DamagedSave(str(error)) from None
