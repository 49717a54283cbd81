"""Sends each of a run's events once. The node that first creates an event's key sends it."""

import contextlib
import dataclasses
import json
import os
import queue
import secrets
import subprocess
import sys
import threading
import time
from pathlib import Path

from trainctl.agent.hosts import Host
from trainctl.agent.packages import SOURCE, calling, pip_install
from trainctl.agent.telemetry.logs import LogShipper
from trainctl.errors import CloudError
from trainctl.records import codec
from trainctl.records.events import END, SENT, Event, events
from trainctl.records.job import Job
from trainctl.records.log import History
from trainctl.store.bucket import in_parallel
from trainctl.store.run import RunStore
from trainctl.system.retries import retry_for

SEND_SECONDS = 20
INSTALL_SECONDS = 120


@dataclasses.dataclass(frozen=True)
class Sender:
    token: str


class Notifier:
    def __init__(self, job: Job, host: Host, folder: Path, log: RunStore) -> None:
        """`job` is what was launched. Warnings go to the logs of `log`."""
        self._job, self._host, self._keys = job, host, RunStore(host.bucket, job.id).keys
        self._me = Sender(secrets.token_hex(6))
        self._logs = LogShipper(log, log.keys.logs, self._me.token, host.vm, folder / "spool", job.timings.ship_logs)
        self._packages = folder / "notifier"
        self._python: str | None = None
        self._urls: dict[str, str] = {}
        self._seen: set[str] = set()
        self._last_seen = ("", 0)
        self._pending: queue.Queue[Event] = queue.Queue()
        threading.Thread(target=self._work, daemon=True).start()

    def tell(self, job: Job, history: History) -> None:
        """Queues the history's new events, and returns at once. `job` may be a trial."""
        if self._last_seen != (job.id, history.length):
            self._last_seen = (job.id, history.length)
            for event in (event for event in events(job, history) if event.key not in self._seen):
                self._seen.add(event.key)
                self._pending.put(event)

    def finish(self, history: History) -> None:
        """Waits a while for the last message, whoever sends it, because deleting the group would cut it off."""
        self.tell(self._job, history)
        give_up = time.monotonic() + self._job.timings.notify_patience
        with contextlib.suppress(CloudError):
            while time.monotonic() < give_up and (
                self._pending.unfinished_tasks
                or (history.outcome and not self._host.bucket.exists(self._keys.notified(SENT)))
            ):
                time.sleep(self._job.timings.poll)

    def _work(self) -> None:
        while True:
            event = self._pending.get()
            try:
                retry_for(self._job.timings.notify_patience)(self._deliver, event)
            except Exception as error:  # nothing here may hurt the run
                self._warn(event, str(error))
            self._pending.task_done()

    def _deliver(self, event: Event) -> None:
        bucket, key, claim = self._host.bucket, self._keys.notified(event.key), codec.encode(self._me)
        if bucket.get(key) not in (None, claim):
            return
        self._urls = self._urls or {name: url for name, url in self._host.secrets().items() if name in self._job.notify}
        self._python = self._python or self._install()
        if bucket.create(key, claim) or bucket.get(key) == claim:
            in_parallel(lambda name: self._send(event, name), self._urls)
            if event.key == END:
                self._logs.flush(patience=0)
                with contextlib.suppress(CloudError):  # to try again would send again
                    bucket.create(self._keys.notified(SENT), claim)

    def _install(self) -> str:
        """The image's own Python may not have been made yet, and the system's then has pip."""
        if not (python := self._host.image_python):
            return sys.executable
        python = python if os.path.exists(Path(python).with_name("pip")) else sys.executable
        lock = f"{SOURCE}/trainctl/messages/apprise.lock"
        command = [*pip_install(python, self._packages), "--upgrade", f"--requirement={lock}"]
        if subprocess.run(command, capture_output=True, timeout=INSTALL_SECONDS).returncode:
            raise OSError("Apprise could not be installed")
        return python

    def _send(self, event: Event, name: str) -> None:
        assert self._python
        request = json.dumps({"event": dataclasses.asdict(event), "url": self._urls[name]}).encode()
        command = calling(self._python, "trainctl.messages.send", self._packages)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if not subprocess.run(command, input=request, capture_output=True, timeout=SEND_SECONDS).returncode:
                return
        self._warn(event, f"the hook in {name} did not take it")

    def _warn(self, event: Event, why: str) -> None:
        self._logs.say(f"warning: the notification '{event.title}' was not sent: {why}.")
