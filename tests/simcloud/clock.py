"""A service that starts watchdogs. Every one fires at each tick, whatever its schedule, and executions may overlap."""

import threading

TICK = 1


class Clock:
    def __init__(self, cloud, kind):
        self._cloud, self._kind = cloud, kind
        self.paused = False
        self.results = []
        """How each execution ended."""

    def timers(self):
        return list(self._cloud.of_kind(self._kind).values())

    def tick(self):
        for timer in () if self.paused else self.timers():
            threading.Thread(target=self._cloud.guarded, args=(self.fire, timer), daemon=True).start()
