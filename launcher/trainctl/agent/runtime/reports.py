"""Reads the job's progress in one attempt: its metrics from every source, its steps and its hooks' messages."""

import contextlib
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from trainctl.agent.health.diagnosis import Diagnosis
from trainctl.agent.health.isolation import Isolation
from trainctl.agent.health.nccl import NcclWatcher
from trainctl.agent.health.progress import ProgressClock
from trainctl.agent.hooks import Hooks
from trainctl.agent.metrics.event_files import EventFiles
from trainctl.agent.metrics.line_reader import READ_BYTES, LineReader
from trainctl.agent.metrics.sources import MetricPoint, Source, Sources, match_lines
from trainctl.agent.node import Node
from trainctl.records.metrics import from_hypertune, parse_point
from trainctl.sdk import contract

HYPERTUNE_FILE = "CLOUD_ML_HP_METRIC_FILE"
MAX_LINE_BYTES = 2**20
MAX_HYPERTUNE_LINE_BYTES = 2**16
"""A line of hypertune's holds one metric, and many lines are kept in memory."""
HYPERTUNE_LINES = 1000
"""hypertune itself keeps only 100 lines."""


class Reports:
    def __init__(self, node: Node, attempt: int, hooks: Hooks) -> None:
        self._node, self._attempt, self._hooks = node, attempt, hooks
        self.clock, self.diagnosis, self.isolation = ProgressClock(time.time()), Diagnosis(), Isolation()
        self._nccl = NcclWatcher(node, attempt)
        self._sources = Sources()
        self._patterns: list[re.Pattern[str]] = []
        self._matched = deque[MetricPoint]()
        self._event_files: EventFiles | None = None
        self._counted_step: int | None = None
        self._position: object = None
        self._metrics, self._steps = node.folder / "metrics.jsonl", node.step_file
        self._hypertune = node.folder / "hypertune.jsonl"
        self._hypertune_seen: deque[str] = deque(maxlen=HYPERTUNE_LINES)
        self._hypertune_version: tuple[int, int] | None = None
        self._metric_lines = self._reader(self._metrics, contract.METRICS_FILE, MAX_LINE_BYTES)
        self._logged_step: int | None = None
        self.first_step: int | None = None
        self._lock = threading.Lock()

    def begin(self, open_files: Callable[[], Iterable[str]]) -> dict[str, str]:
        """Empties the files, and returns the variables that name them."""
        self._event_files = EventFiles(self._node, open_files)
        for pattern in self._node.job.metric_patterns:
            try:
                self._patterns.append(re.compile(pattern))
            except re.error as error:  # the node's Python may be older than the launcher's
                self._node.warnings.warn("pattern", f"The node cannot use the metrics pattern '{pattern}': {error}.")
        for path in (self._metrics, self._steps, self._hypertune):
            path.unlink(missing_ok=True)
            path.touch()
        return self._nccl.begin() | {
            contract.METRICS_FILE: str(self._metrics),
            contract.STEP_FILE: str(self._steps),
            HYPERTUNE_FILE: str(self._hypertune),
        }

    @property
    def step(self) -> int | None:
        counted = self._step_of_loop()
        return self._logged_step if counted is None else counted

    def _step_of_loop(self) -> int | None:
        """The library and the trainers count every step, while a script may log only some."""
        try:
            return int(self._steps.read_bytes())
        except (OSError, ValueError):
            position = self._hooks.position()
            return position[0] if position else None

    def note_lines(self, lines: list[str]) -> None:
        """Takes what the job prints."""
        self.diagnosis.feed(lines, time.time())
        self.clock.note_lines(lines, time.time())
        self._nccl.note_lines(lines)
        if self._patterns:
            self._matched.extend(match_lines(self._patterns, lines, self._warn_of_no_number))

    def _warn_of_no_number(self, name: str, text: str) -> None:
        message = f"A metrics pattern has matched {text[:40]!r} as '{name}'. That is no number, so it was left out."
        self._node.warnings.warn(f"pattern-{name}", message)

    def warn_of_unmatched_patterns(self) -> None:
        """Call it on the first node, once the command has succeeded."""
        names = {name for pattern in self._patterns for name in pattern.groupindex} - {"step"}
        if missing := sorted(name for name in names if not self._sources.has(name)):
            text = f"The metrics patterns gave no point for {', '.join(missing)}. Compare them with 'trainctl logs'."
            self._node.warnings.warn("pattern-unmatched", text)

    def collect(self, last: bool = False) -> None:
        """Passes on the new points. Only the `last` call takes a line that has no end."""
        with self._lock:
            # A job writes to the better sources first, so those are read last, and have then had their say.
            indirect = {Source.PATTERN: [self._matched.popleft() for _ in range(len(self._matched))]}
            indirect[Source.TRAINER] = self._read_messages()
            indirect[Source.TENSORBOARD] = self._event_files.new_points(last) if self._event_files else []
            indirect[Source.TRAINER] += self._read_messages()
            for read in (self._read_hypertune, lambda: self._read_metrics(last)):
                with contextlib.suppress(OSError):
                    read()
            for source, points in indirect.items():
                self._sources.note(source, {name for point in points for name in point.values})
            for source, points in indirect.items():
                if own := self._sources.own_points(source, points):
                    self._send([point.line() for point in own])
            self._note_steps()
            if nccl_warnings := self._nccl.collect():
                self._node.logs.write(nccl_warnings, self._attempt)

    def _read_messages(self) -> list[MetricPoint]:
        points = []
        with contextlib.suppress(OSError):
            for message in self._hooks.messages():
                match message["kind"]:
                    case "point" if message["is_repeat"]:
                        self._sources.note(Source.TRAINER, message["values"])
                    case "point":
                        points.append(MetricPoint(message["step"], message["values"]))
                    case "events" if self._event_files:
                        self._event_files.add_folder(message["folder"])
                    case "say":
                        self._node.logs.say(message["text"], self._attempt)
                    case "warning":
                        self._node.warnings.warn(message["topic"], message["text"])
                    case _:
                        self.isolation.note(message)
        return points

    def _note_steps(self) -> None:
        step, position = self._step_of_loop(), self._hooks.position()
        if (step, position) != (self._counted_step, self._position):
            is_first = self._counted_step is None or step is None
            self.clock.note_steps(0 if is_first else abs((step or 0) - (self._counted_step or 0)), time.time())
            self._counted_step, self._position = step, position

    def _reader(self, path: Path, variable: str, limit: int) -> LineReader:
        text = (
            f"A line in ${variable} is longer than the limit of {limit:,} bytes, so it was left out. "
            "Write one JSON object of numbers on each line, and save larger data as an output."
        )
        return LineReader(path, limit, lambda: self._node.warnings.warn(f"long-line-{path.stem}", text))

    def _read_hypertune(self) -> None:
        """hypertune rewrites the file for each point, so a line may be truncated, and most have been seen before."""
        stat = self._hypertune.stat()
        version = (stat.st_size, stat.st_mtime_ns)
        if stat.st_size > READ_BYTES and version == self._hypertune_version:
            return  # a small file is read regardless, since two writes may get the same time
        self._hypertune_version = version
        lines: deque[str] = deque(maxlen=HYPERTUNE_LINES)
        for batch in self._reader(self._hypertune, HYPERTUNE_FILE, MAX_HYPERTUNE_LINE_BYTES).batches(last=True):
            lines.extend(batch)
        new = {line: point for line in lines if line not in self._hypertune_seen and (point := from_hypertune(line))}
        if new:
            self._hypertune_seen.extend(new)
            self._pass_on(list(new.values()))

    def _read_metrics(self, last: bool) -> None:
        for lines in self._metric_lines.batches(last):
            self._pass_on(lines)

    def _pass_on(self, lines: list[str]) -> None:
        """Sends what the script has logged itself, which is never left out."""
        self._sources.note(Source.SCRIPT, {name for line in lines for name in parse_point(line)[1]})
        self._send(lines)

    def _send(self, lines: list[str]) -> None:
        self._node.metrics.write(lines, self._attempt)
        self.clock.note_steps(len(lines), time.time())
        steps = (parse_point(line)[0] for line in reversed(lines))
        if (step := next((step for step in steps if step is not None), None)) is not None:
            self._logged_step = step
            if self.first_step is None:
                self.first_step = next(logged for line in lines if (logged := parse_point(line)[0]) is not None)
