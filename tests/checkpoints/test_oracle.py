"""Generated scripts, interrupted at random. `make oracle` runs 2,000 of them.

What a job finally resumes from must be the folder as it was at the end of a completed save, and no older than the last
save that had time to settle and upload. Logs are compared as prefixes.
"""

import os
import random
import tempfile
from pathlib import Path

import pytest

from tests.checkpoints.cluster import Cluster
from tests.checkpoints.scripts import SETTLE, Script
from tests.support.mutation import mutate, seeds
from trainctl.agent.checkpoints.changes import ChangeTracker
from trainctl.agent.checkpoints.pauses import PauseFinder
from trainctl.agent.checkpoints.watch import Watch
from trainctl.agent.commands.ending import Ending
from trainctl.agent.protocol import decide
from trainctl.records import restore_points
from trainctl.records.log import Cause, History
from trainctl.store.checkpoints import Damaged

BATCH = 25
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
ROUNDS = 15
"""Ticks for the looks and the rounds between a save's settling and its restore point."""
RESTLESS = 150
"""A script that is never quiet may lose this many ticks."""
INTERRUPTIONS = ("notice", "handler exits", "handler saves", "handler spoils", "crash", "kill -9", "vanish")

RULES = {
    "2: the folder is quiet": (PauseFinder.note_quiet, "span.length >= self._settle", "True"),
    "2: no file is open": (Watch._view_of, "(*markers, *is_open)", "markers"),
    "2: on all nodes": (restore_points.settled_point, "and _were_quiet_together(snapshots.values())", ""),
    "2: deleting is no save": (
        restore_points._with_scripts,
        "if not changed or _has_only_deleted(snapshots.values()):",
        "if files == before:",
    ),
    "2: a folder that is never quiet": (PauseFinder.note_quiet, "self._is_cycling(now)", "False"),
    "3: logs delay nothing": (ChangeTracker.update, "self._files[path].is_log |=", "_ ="),
    "4: the last writes are provisional": (restore_points.last_point, "is_provisional=True", "is_provisional=False"),
    "4: and displace no proven point": (History.usable, "if not self.is_provisional(point):", "if True:"),
    "4: a save that lacks files is not used": (
        restore_points.last_point,
        "_fault(state, snapshots, point.manifest)",
        "None",
    ),
    "4: the run falls back": (decide._conclude_attempt, "bool(attempt.on_trial)", "False"),
}
LIKELY_SEED = {"2: deleting is no save": 32, "4: and displace no proven point": 80}


class Violation(AssertionError):
    pass


def interrupt(script, cluster, chance):
    """Returns the tick at which the job was last well."""
    stop, how, ranks = chance.randint(20, script.length), chance.choice(INTERRUPTIONS), range(script.nodes)
    if chance.random() < 0.6:  # most moments of interest lie within a save
        save = chance.choice(script.saves)
        stop = chance.randint(save.began, save.ended + 2)
    ops, victim = list(reversed(script.ops)), chance.choice(ranks)

    def run_until(tick, inclusive, spoils=False):
        while cluster.tick < tick + inclusive:
            while ops and ops[-1].at == cluster.tick:
                op = ops.pop()
                is_spoilt = spoils and op.verb == "write" and op.data.endswith(".")
                cluster.machines[op.node].do(op.verb, op.path, op.data[:-1] + "!" if is_spoilt else op.data)
            cluster.advance(1, lambda: chance.random() < 0.85)

    run_until(stop, False)
    while ops and ops[-1].at == stop and chance.random() < 0.7:  # what no look has seen
        op = ops.pop()
        cluster.machines[op.node].do(op.verb, op.path, op.data)
    unwarned = {"crash": Ending.FAILED, "kill -9": Ending.DIED, "vanish": None}
    cluster.signal(rank for rank in ranks if rank != victim or how not in unwarned)
    if how in ("handler saves", "handler spoils"):  # it finishes the save that it is in, or else makes the next
        end = next((save.ended for save in script.saves if save.ended >= stop), stop)
        run_until(end, True, spoils=how == "handler spoils")  # only the job can tell that such a save is useless
    endings = dict.fromkeys(ranks, Ending.HANDLED if how.startswith("handler") else Ending.DIED)
    endings[victim] = unwarned.get(how, endings[victim])
    cause = {"crash": Cause.FAILED, "kill -9": Cause.FAILED, "vanish": Cause.LOST}.get(how, Cause.NOTICE)
    cluster.end(cause, {rank: ending for rank, ending in endings.items() if ending})
    if cause is not Cause.FAILED:
        cluster.replace(victim)
    return stop, how


def resume(script, cluster):
    """Returns the files that the job finally goes on from."""
    failures = cluster.history.failures
    while True:
        try:
            cluster.start()
        except Damaged as error:
            raise Violation(f"a restore point has lost its files: {error}") from None
        first, *others = (machine.files() for machine in cluster.machines)
        if any(other != first for other in others):
            raise Violation("the nodes begin with different files")
        for path in script.logs.keys() & first.keys():
            if not script.logs[path].startswith(first[path]):
                raise Violation(f"{path} is no prefix of the log")
        if script.can_load(files := {path: text for path, text in first.items() if path not in script.logs}):
            return files
        cluster.advance(3)
        cluster.end(Cause.FAILED, dict.fromkeys(range(script.nodes), Ending.FAILED))
        if cluster.history.failures > failures:
            raise Violation(f"the job cannot start from {files}, and that spends a retry")


def oldest_allowed(script, stop, publish):
    """The step of the last save that had time to settle and upload."""
    if script.is_restless:
        return max((save.step for save in script.saves if save.ended + RESTLESS <= stop), default=0)
    undisturbed_until = [min(stop, save.began) for save in script.saves[1:]] + [stop]
    pairs = zip(script.saves, undisturbed_until, strict=True)
    return max((save.step for save, end in pairs if end - save.ended >= SETTLE + ROUNDS + 10 * publish), default=0)


def check(seed):
    chance = random.Random(seed)
    script, publish = Script(chance), chance.choice([0.5, 0.5, 3])
    with tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder:
        cluster = Cluster(Path(folder), script.nodes, publish, keep=chance.choice([1, 3]), retries=1)
        stop, how = interrupt(script, cluster, chance)
        files = resume(script, cluster)
    steps = [save.step for save in script.saves if files in save.folders] if files else [0]
    if not steps:
        raise Violation(f"after '{how}' at {stop} it resumes from {files}, which no save left")
    was_training = not any(save.began <= stop <= save.ended + SETTLE + ROUNDS for save in script.saves)
    least = oldest_allowed(script, stop, publish)
    if how == "handler saves" and was_training and not script.is_restless:
        least = max(least, next((save.step for save in script.saves if save.ended > stop), 0))
    if steps[0] < least:
        raise Violation(f"after '{how}' at {stop} it resumes from step {steps[0]}, and {least} was safe")


def violations(tried):
    for seed in tried:
        try:
            check(seed)
        except Violation as violation:
            yield f"seed {seed}: {violation}"


def pytest_generate_tests(metafunc):
    if "first" in metafunc.fixturenames:
        metafunc.parametrize("first", range(0, metafunc.config.getoption("--scripts"), BATCH))


def test_every_script_resumes_from_a_recent_completed_save(first):
    assert list(violations(range(first, first + BATCH))) == []


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.long
def test_without_a_rule_some_script_does_not(rule, monkeypatch):
    mutate(monkeypatch, *RULES[rule])
    violation = next(violations(seeds(200, LIKELY_SEED.get(rule))), None)
    print(violation)
    assert violation, "the oracle does not notice"
