"""Reading objects that are numbered without gaps. A listing costs ten reads, and grows with the run."""

import bisect
from collections.abc import Callable, Iterator

from trainctl.store.bucket import Bucket, in_parallel

READ_AHEAD = 32


def following(bucket: Bucket, key_of: Callable[[int], str], after: int) -> Iterator[tuple[bytes, str]]:
    """Yields each object after number `after`, with its URL. It reads ahead only when the reader is behind."""
    read = 0
    while True:
        keys = [key_of(after + read + n + 1) for n in range(min(read // 4 + 1, READ_AHEAD))]
        for key, data in zip(keys, in_parallel(bucket.get, keys, READ_AHEAD), strict=True):
            if data is None:
                return
            yield data, f"{bucket.url}/{key}"
        read += len(keys)


def length(bucket: Bucket, key_of: Callable[[int], str]) -> int:
    return count_while(lambda number: bucket.exists(key_of(number)))


def count_while(holds: Callable[[int], bool]) -> int:
    """Given a condition that holds for the numbers from 1 to some N and for no others, it finds N in few tries."""
    present, absent = 0, 1
    while holds(absent):
        present, absent = absent, 2 * absent
    return present + bisect.bisect_left(range(present + 1, absent), True, key=lambda number: not holds(number))
