"""A run's checkpoints: offers, manifests and the blobs that they name."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from trainctl.errors import RecordError, StorageError
from trainctl.records import codec
from trainctl.records.checkpoints import Manifest, Offer, Rules, SavedFile, garbage, merge
from trainctl.records.job import Job
from trainctl.records.log import FINAL, Checkpoint
from trainctl.store.bucket import Advance, in_parallel
from trainctl.store.run import RunStore

TRANSFERS = 3
"""Files at a time. Each has several parts in flight, and this keeps the agent's memory small."""


class Damaged(Exception):
    """Trying again would not help."""


def rules_of(job: Job) -> Rules:
    return Rules(job.nodes, job.nodes * job.processes, job.keep)


class CheckpointStore:
    def __init__(self, run: RunStore, job: Job) -> None:
        self._run = run
        self._job = job
        self._bucket, self._keys = run.bucket, run.keys

    def blob_key(self, blob: str) -> str:
        return f"{self._keys.blobs}/{blob}"

    def put_blob(self, blob: str, path: Path, advance: Advance = lambda count: None) -> str:
        """Of a file that will never change. Returns its SHA-256, which is worked out meanwhile."""
        with ThreadPoolExecutor(1) as thread:
            digest = thread.submit(_sha256, path)
            self._bucket.keep(self.blob_key(blob), path, advance)
        return digest.result()

    def put_offer(self, attempt: int, round_number: int, rank: int, offer: Offer) -> None:
        self._bucket.create(f"{self._keys.offers(attempt, round_number)}/{rank}", codec.encode(offer))

    def offered(self, attempt: int, round_number: int) -> frozenset[int]:
        """The ranks that have."""
        return frozenset(int(item.name) for item in self._bucket.items(self._keys.offers(attempt, round_number)))

    def _offers(self, attempt: int, round_number: int, ranks: Collection[int]) -> dict[int, Offer]:
        keys = [f"{self._keys.offers(attempt, round_number)}/{rank}" for rank in ranks]
        found = zip(ranks, keys, in_parallel(self._bucket.get, keys), strict=True)
        return {rank: codec.decode(Offer, data, key) for rank, key, data in found if data}

    def put_manifest(self, manifest: Manifest) -> str:
        name = hashlib.sha256(data := codec.encode(manifest)).hexdigest()
        self._bucket.create(f"{self._keys.manifests}/{name}", data)
        return name

    def manifest(self, name: str | None) -> Manifest:
        if name is None:
            return Manifest()
        data = self._bucket.get(key := f"{self._keys.manifests}/{name}")
        if data is None or hashlib.sha256(data).hexdigest() != name:
            raise Damaged("its manifest is missing, or does not match its checksum")
        manifest = codec.decode(Manifest, data, key)
        links = {file.path for file in manifest.files if file.link is not None}
        for file in manifest.files:  # any job in the workspace can write a manifest
            parents = map(str, PurePosixPath(file.path).parents)
            if {"", ".", ".."} & set(file.path.split("/")) or not links.isdisjoint(parents):
                raise Damaged(f"{file.path!r} is outside its folder")
        return manifest

    def _files_of(self, name: str | None) -> Manifest:
        with contextlib.suppress(Damaged):
            return self.manifest(name)
        return Manifest()

    def publish(
        self, now: float, attempt: int, round_number: int, finished: Iterable[int]
    ) -> Callable[[], None] | None:
        """Ends a round, unless the log has moved on. Returns the work of deleting what is then of no more use.

        A node that has `finished` stands by its final offer, and makes none if its folder is as it was.
        """
        run, job, final = self._run, self._job, round_number == FINAL
        offers = dict.fromkeys(finished, Offer()) | self._offers(attempt, FINAL, self.offered(attempt, FINAL))
        if not final:
            offers |= self._offers(attempt, round_number, set(range(job.nodes)) - offers.keys())
        manifest = None
        if any(offer != Offer() for offer in offers.values()):
            manifest = merge(self._files_of(run.history.resume_from(job.keep)), offers, rules_of(job), final)
        if manifest is None:
            entry = Checkpoint(now, attempt, round_number, None)
        else:
            size = sum(file.size for file in manifest.files)
            entry = Checkpoint(now, attempt, round_number, self.put_manifest(manifest), manifest.step, size)
        if final and not manifest:  # most runs have no checkpoint, and need no entry to say so
            return lambda: None
        if not run.append(entry):
            return None
        published, kept = run.history.checkpoints, run.history.kept(job.keep)
        still_offered = [file for offer in offers.values() for file in offer.written if not final]

        def prune() -> None:
            # A manifest that is gone means that a later round has pruned, and may need what only it listed here.
            with contextlib.suppress(StorageError, RecordError, Damaged):
                if blobs := [item.name for item in self._bucket.items(self._keys.blobs)]:
                    needed = [file for one in kept for file in self.manifest(one.manifest).files] + still_offered
                    in_parallel(self._bucket.delete, map(self.blob_key, garbage(blobs, attempt, round_number, needed)))
                dropped = {one.manifest for one in published[-2 * job.keep :]} - {one.manifest for one in kept}
                in_parallel(self._bucket.delete, [f"{self._keys.manifests}/{name}" for name in dropped])
                if not final:
                    self._bucket.delete_folder(self._keys.offers(attempt, round_number))

        return prune

    def fetch(self, files: Iterable[SavedFile], into: Path, advance: Advance = lambda count: None) -> None:
        """Each file appears whole and checked, or not at all."""

        def one(file: SavedFile) -> None:
            (path := into / file.path).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=into, prefix=".trainctl-") as scratch:
                partial = Path(scratch, "partial")
                if file.link is None:
                    self._download(file, partial, advance)
                else:
                    partial.symlink_to(file.link)
                partial.replace(path)

        in_parallel(one, files, TRANSFERS)

    def _download(self, file: SavedFile, path: Path, advance: Advance) -> None:
        if not self._bucket.exists(self.blob_key(file.blob)):
            raise Damaged(f"{file.path} is missing")
        digest = hashlib.sha256()
        with path.open("wb") as target:
            for data in self._bucket.stream(self.blob_key(file.blob)):
                digest.update(data)
                advance(target.write(data))
        if digest.hexdigest() != file.sha256:
            raise Damaged(f"{file.path} does not match its checksum")
        path.chmod(file.mode & 0o777)
        os.utime(path, ns=(file.modified_ns, file.modified_ns))  # scripts take the newest by this


def _sha256(path: Path) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(2**20))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            digest.update(buffer[:count])
    return digest.hexdigest()
