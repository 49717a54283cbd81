"""Which launcher may change a stack.

Pulumi's own lock never expires, so nobody can tell a killed launcher's lock from a working one's. A claim is
renewed while its holder lives. Whoever holds the claim may therefore break Pulumi's lock.

To take a claim, write an object of your own and then list them all: of two rivals, at least one sees the other.
"""

import contextlib
import itertools
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from trainctl.errors import StorageError
from trainctl.records import codec
from trainctl.store.bucket import Bucket, Item
from trainctl.timings import Timings

SURELY_STALE = 3600
"""A claim this old by the bucket's clock is stale even if the caller's clock is somewhat wrong."""


class Busy(Exception):
    """A live launcher holds the claim."""


@dataclass(frozen=True)
class Holder:
    machine: str
    pid: int
    counter: int = 0


def _machine() -> str:
    """Equal for two processes only if they can see each other's pids. Empty where that cannot be told."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return f"{socket.gethostname()} {boot.read().strip()} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _has_exited(holder: Holder) -> bool:
    if not holder.machine or holder.machine != _machine():
        return False
    import psutil  # slow to load, and seldom needed

    from trainctl import processes

    try:
        return not processes.is_alive(psutil.Process(holder.pid))
    except psutil.NoSuchProcess:
        return True


class Claim:
    def __init__(self, bucket: Bucket, name: str, timings: Timings) -> None:
        self._bucket = bucket
        self._timings = timings
        self._folder = f"claims/{name}"
        self._key = f"{self._folder}/{secrets.token_hex(8)}"
        self._holder = Holder(_machine(), os.getpid())
        self._seen: dict[str, tuple[str, float]] = {}

    def is_taken(self) -> bool:
        """By anyone, alive or not."""
        return bool(self._rivals())

    @contextlib.contextmanager
    def held(self, waiting: Callable[[], None] | None) -> Iterator[None]:
        """Calls `waiting` once if a live launcher must be waited for. If that is None, raises Busy instead."""
        released = threading.Event()
        renewer = threading.Thread(target=self._renew, args=(released,), daemon=True)
        self._take(waiting)
        renewer.start()
        try:
            yield
        finally:
            released.set()
            renewer.join()
            with contextlib.suppress(StorageError):  # it goes stale by itself
                self._bucket.delete(self._key)

    def _take(self, waiting: Callable[[], None] | None) -> None:
        announced = False
        while True:
            if rivals := self._rivals():
                proven_alive = [self._watch(rival) for rival in rivals]
                if any(proven_alive) and not announced:
                    if waiting is None:
                        raise Busy
                    waiting()
                    announced = True
            else:
                self._bucket.put(self._key, codec.encode(self._holder))
                if not self._rivals():
                    return
                self._bucket.delete(self._key)
            time.sleep(self._timings.poll * random.uniform(1, 2))

    def _rivals(self) -> list[Item]:
        return [item for item in self._bucket.items(self._folder) if item.key != self._key]

    def _watch(self, rival: Item) -> bool:
        """Says whether the rival's claim has just been renewed, and deletes it if its holder is gone."""
        version, since = self._seen.setdefault(rival.key, (rival.version, time.monotonic()))
        if version != rival.version:
            self._seen[rival.key] = (rival.version, time.monotonic())
            return True
        data = self._bucket.get(rival.key)
        silent = time.monotonic() - since > self._timings.lost_after or time.time() - rival.modified > SURELY_STALE
        if data and (silent or _has_exited(codec.decode(Holder, data, rival.key))):
            self._bucket.delete(rival.key)
        return False

    def _renew(self, released: threading.Event) -> None:
        for counter in itertools.count(1):
            if released.wait(self._timings.heartbeat):
                return
            with contextlib.suppress(StorageError):
                self._bucket.put(self._key, codec.encode(replace(self._holder, counter=counter)))
