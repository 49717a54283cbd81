"""The model registry. It lies beside the runs, so that purging one takes no model with it."""

import contextlib
import dataclasses
import secrets

from trainctl.records import codec
from trainctl.records.models import MODELS, Alias, Version
from trainctl.store.bucket import Bucket, NoSuchBucket, in_parallel, read_record


def model_names(bucket: Bucket) -> list[str]:
    with contextlib.suppress(NoSuchBucket):
        return bucket.folders(MODELS)
    return []


class ModelStore:
    def __init__(self, bucket: Bucket, name: str) -> None:
        self.bucket, self.name = bucket, name
        self.root = f"{MODELS}/{name}"

    def _listed(self, folder: str) -> list[str]:
        with contextlib.suppress(NoSuchBucket):
            return [item.name for item in self.bucket.items(f"{self.root}/{folder}")]
        return []

    def numbers(self) -> list[int]:
        return [int(name) for name in self._listed("versions") if name.isdecimal()]

    def version(self, number: int) -> Version | None:
        return read_record(self.bucket, Version, f"{self.root}/versions/{number:08}")

    def new_folder(self) -> str:
        return f"{self.root}/files/{secrets.token_hex(8)}"

    def add(self, version: Version) -> Version:
        """Stores the version under the next free number. A write whose reply was lost conflicts with itself."""
        version = dataclasses.replace(version, number=max(self.numbers(), default=0) + 1)
        while not self.bucket.create(f"{self.root}/versions/{version.number:08}", codec.encode(version)):
            if (rival := self.version(version.number)) and rival.folder == version.folder:
                break
            version = dataclasses.replace(version, number=version.number + 1)
        return version

    def aliases(self) -> dict[str, Alias]:
        names = self._listed("aliases")
        records = in_parallel(lambda name: read_record(self.bucket, Alias, f"{self.root}/aliases/{name}"), names)
        return {name: alias for name, alias in zip(names, records, strict=True) if alias}

    def put_alias(self, name: str, alias: Alias) -> None:
        self.bucket.put(f"{self.root}/aliases/{name}", codec.encode(alias))

    def delete_alias(self, name: str) -> None:
        self.bucket.delete(f"{self.root}/aliases/{name}")
