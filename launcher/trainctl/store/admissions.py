"""The order in which launches were given the team's GPUs. Of two that saw the same room, only one can append."""

from dataclasses import dataclass

from trainctl.records import codec
from trainctl.store.bucket import Bucket
from trainctl.store.series import length


@dataclass(frozen=True)
class Admission:
    runs: tuple[str, ...] = ()
    """The newly admitted run, and earlier ones whose own records still say that they are queued."""


def _key(number: int) -> str:
    return f"admissions/{number:08}"


def last_admission(bucket: Bucket) -> tuple[int, Admission]:
    data = bucket.get(_key(number)) if (number := length(bucket, _key)) else None
    return number, codec.decode(Admission, data, f"{bucket.url}/{_key(number)}") if data else Admission()


def append_admission(bucket: Bucket, after: int, admission: Admission) -> bool:
    return bucket.create(_key(after + 1), codec.encode(admission))
