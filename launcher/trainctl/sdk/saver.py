"""Writing and reading one checkpoint, across ranks that share no disk.

state.pt      {"step", "state": each object's state, "ranks": what differs on each rank}, by one rank
rank-N.pt     what differs on rank N, where that is too large to send to one rank
shards/       what is sharded, as torch.distributed.checkpoint writes it
"""

from __future__ import annotations

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from trainctl.sdk import contract, folder
from trainctl.sdk.ranks import Ranks
from trainctl.sdk.state import Buffers, State, fingerprint, whole

MAX_GATHERED = 64 * 2**20
_SHARED, _SHARDS = "state.pt", "shards"


class Saver:
    def __init__(self, directory: Path, objects: dict[str, Any], keep: int) -> None:
        self.ranks = Ranks()
        self._in_background = Ranks()
        self._directory = directory
        self._state = State(objects)
        self._keep = keep
        self._shared_buffers, self._own_buffers, self._shard_buffers = Buffers(), Buffers(), Buffers()
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    def save(self, step: int, last: bool) -> None:
        """Returns once the state is copied. The `last` is written before this returns, and needs no copy."""
        self.wait()
        ranks, parts, target = self.ranks, self._state.parts(), folder.unfinished(self._directory, step)
        prints = {name: fingerprint(part) for name, part in parts.items()} if ranks.size > 1 else {}
        leaving = os.path.exists(os.environ.get(contract.NOTICE_FILE, ""))
        told = ranks.exchange((prints, leaving))
        # What every rank has is written by one that is staying, which has all the time that it needs.
        writer = next((rank for rank, (_, leaves) in enumerate(told) if not leaves), 0)
        differing = [name for name in prints if len({found[name][0] for found, _ in told}) > 1]
        gathered = sum(found[name][1] for found, _ in told for name in differing) <= MAX_GATHERED
        together = self._state.is_sharded or not gathered
        if together or ranks.rank == writer:
            folder.remove(self._directory, step)  # a damaged one, which `load` passed over
            target.mkdir(parents=True, exist_ok=True)

        own = self._own_buffers.copy({name: parts[name] for name in differing})
        of_ranks = ranks.send(own if gathered else None, writer)
        files: dict[str, object] = {} if gathered else {f"rank-{ranks.rank}.pt": own}
        if ranks.rank == writer:
            state = whole(parts if last else self._shared_buffers.copy(parts))
            files[_SHARED] = {"format": folder.FORMAT, "step": step, "state": state, "ranks": of_ranks}
        shards = self._state.shards() if self._state.is_sharded else None
        if shards and not last:
            shards = self._shard_buffers.copy(shards)
        if files or together:
            self._start(lambda: self._write(step, files, shards, together))
        if last:
            ranks.exchange(None)  # by now the folder exists wherever it will
            self.wait()
            while target.exists():  # torchrun would kill a writer soon after its sibling has exited
                time.sleep(0.02)

    def wait(self) -> None:
        if self._thread:
            self._thread.join()
        error, self._error = self._error, None
        if error:
            raise RuntimeError(f"A checkpoint could not be written to {self._directory}: {error}") from error

    def finish(self) -> None:
        """At exit, when the training that a checkpoint would save is over."""
        try:
            self.wait()
        except RuntimeError as error:
            print(f"trainctl: {error}. To be sure of the last one, end with checkpoint.save().", file=sys.stderr)
        self.ranks.close()
        self._in_background.close()

    def _start(self, write: Callable[[], None]) -> None:
        def run() -> None:
            try:
                write()
            except BaseException as error:  # torch.distributed.checkpoint's own is no Exception
                self._error = error

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()

    def _write(self, step: int, files: dict[str, object], shards: dict[str, Any] | None, together: bool) -> None:
        ranks, target = self._in_background, folder.unfinished(self._directory, step)
        try:
            for name, content in files.items():
                torch.save(content, target / name)
            written = [target / name for name in files]
            if shards is not None:
                from torch.distributed.checkpoint.filesystem import FileSystemWriter
                from torch.distributed.checkpoint.state_dict_saver import save

                save(shards, storage_writer=FileSystemWriter(target / _SHARDS), process_group=ranks.group)
                written += [
                    *target.glob(f"{_SHARDS}/__{ranks.rank}_*"),
                    *[target / _SHARDS / ".metadata"] * (not ranks.rank),
                ]
            listed = {str(path.relative_to(target)): folder.described(path) for path in written}
            everyones = ranks.exchange(listed) if together else [listed]
            folder.write_index(self._directory, step, {k: v for one in everyones for k, v in one.items()}, ranks.rank)
            if together:
                ranks.exchange(None)
            folder.commit(self._directory, step, self._keep)
        except BaseException:
            shutil.rmtree(target, ignore_errors=True)
            raise

    def load(self) -> int:
        self.wait()
        for stale in self._directory.glob(f"{contract.SAVING}*"):  # of a process that was killed
            shutil.rmtree(stale, ignore_errors=True)
        listed = self.ranks.exchange(contract.saved_steps(self._directory))
        if any(listed) and not all(listed):
            raise RuntimeError(f"Only some ranks find a checkpoint in {self._directory}. Copy it to every node.")
        for step in (step for step in listed[0] if all(step in others for others in listed)):
            entry, parts, fault = self._directory / contract.entry_name(step), {}, None
            try:
                parts = self._read(entry)
            except folder.Damaged as error:
                fault = str(error)
            if not (fault := next(filter(None, self.ranks.exchange(fault)), None)):
                self._load_shards(entry)
                self._state.load(parts)
                return step
            self._warn(f"{entry} is damaged ({fault}), so the checkpoint before it is used.")
        return 0

    def _read(self, entry: Path) -> dict[str, Any]:
        if str(self._directory) != os.environ.get(contract.CHECKPOINT_DIR) or contract.STEP_FILE not in os.environ:
            folder.verify(entry)  # else the agent has just done so
        saved = _loaded(entry / _SHARED)
        if len(saved["ranks"]) != self.ranks.size:
            self._warn(f"{entry} was saved by {len(saved['ranks'])} rank(s), so data and randomness will differ.")
        rank = self.ranks.rank % len(saved["ranks"])
        own = saved["ranks"][rank]
        return dict(saved["state"] | (_loaded(entry / f"rank-{rank}.pt") if own is None else own))

    def _load_shards(self, entry: Path) -> None:
        if self._state.is_sharded:
            from torch.distributed.checkpoint.state_dict_loader import load

            load(shards := self._state.shards(), checkpoint_id=entry / _SHARDS, process_group=self.ranks.group)
            self._state.load_shards(shards)

    def _warn(self, text: str) -> None:
        if self.ranks.rank == 0:
            print(f"trainctl: warning: {text}", file=sys.stderr)


def _loaded(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=False)  # NumPy's generator is no tensor
    except (OSError, RuntimeError, EOFError) as error:
        raise folder.Damaged(str(error)) from None
