"""What the simulated clouds share: an inventory, a clock that drives them, and a record of what went wrong."""

import itertools
import os
import re
import threading
import time
import traceback

from tests.simcloud.events import Events


class SimulatedCloud:
    def __init__(self, folder, resources, baked):
        self.folder = folder
        self.baked = baked
        """The images that were captured here, by id."""
        self.secrets = {}
        """The values that can still be read or recovered, by name."""
        self.resources = resources
        """By id, pairs of Pulumi's type token and the resource's state."""
        self.events = Events()
        self.complaints = []
        """Requests that no real cloud would take, and the simulation's own faults. Any one fails the test."""
        self.closed = threading.Event()
        self.ahead = 0
        """Seconds by which the watchdog's clock has been put forward."""
        self._addresses = itertools.count(2)
        self._clocks = []

    def now(self):
        return time.time() + self.ahead

    def of_kind(self, kind):
        found = self.resources.copy().items()
        return {name: state for name, (token, state) in found if token.endswith(f":{kind}")}

    def kinds(self):
        """The inventory, in short."""
        return sorted(token.rpartition(":")[2] for token, _ in self.resources.copy().values())

    def billing(self):
        """What costs money by the hour."""
        return self.compute.billing()

    def of_runs(self):
        """All that is there for some run's or some bake's sake, Pulumi's stacks included."""
        stacks = [key for _, key in self.keys() if re.search("/trainctl/(run|builder)-|^bakes/", key)]
        return self._of_runs() + stacks + self.billing() + list(self.secrets)

    def locks(self):
        return [key for _, key in self.keys() if key.startswith((".pulumi/locks/", "claims/"))]

    def forget(self, resource_id):
        self.resources.pop(resource_id, None)

    def next_address(self):
        """Tests that run side by side must not share one, since nodes listen on fixed ports."""
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        return "127.{}.{}.{}".format(worker, *divmod(256 + next(self._addresses), 256))

    def guarded(self, function, *arguments):
        try:
            function(*arguments)
        except Exception:
            self.complaints.append(traceback.format_exc())

    def every(self, seconds, function):
        def loop():
            while not self.closed.wait(seconds):
                self.guarded(function)

        self._clocks.append(threading.Thread(target=loop, daemon=True))
        self._clocks[-1].start()

    def consoles(self):
        return "\n".join(
            f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}" for log in sorted(self.folder.glob("*.log"))
        )

    def close(self):
        self.closed.set()
        for clock in self._clocks:
            clock.join()
