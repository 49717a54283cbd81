"""A service that starts watchdogs. Every one fires at each tick, whatever its schedule, and executions may overlap."""

import threading

TICK = 2
MOST_AT_ONCE = 3
"""Of one timer. On a busy machine they would otherwise pile up, and make each other slower still."""


class Clock:
    def __init__(self, cloud, kind):
        self._cloud, self._kind = cloud, kind
        self._running = {}
        self.paused = False
        self.results = []
        """How each execution ended."""

    def timers(self):
        return list(self._cloud.of_kind(self._kind).values())

    def tick(self):
        for name, timer in {} if self.paused else self._cloud.of_kind(self._kind).items():
            self._running[name] = running = [thread for thread in self._running.get(name, ()) if thread.is_alive()]
            if len(running) < MOST_AT_ONCE:
                running.append(threading.Thread(target=self._cloud.guarded, args=(self.fire, timer), daemon=True))
                running[-1].start()
