"""Seeded schedules of faults. `make simulate` runs 10,000 of them."""

import pytest

from tests.lifecycle.model import Violation
from tests.lifecycle.world import simulate
from tests.support.mutation import mutate, seeds
from trainctl.agent.protocol import decide
from trainctl.agent.protocol.liveness import Liveness
from trainctl.agent.protocol.loop import Agent
from trainctl.records import checkpoints, restore_points
from trainctl.store.rounds import RoundMerger
from trainctl.store.run import RunStore

BATCH = 50

SAFEGUARDS = {
    "1: a node's id is random": (Agent.__init__, "secrets.token_hex(6)", "host.vm"),
    "2: an entry is created only if absent": (RunStore.append, "self.bucket.create(", "self.bucket.put("),
    "2: nothing follows the outcome": (decide.decide, "if world.history.outcome:", "if False:"),
    "2: a node that was given up kills its ranks": (decide._signal, "return Signal(0)", "return None"),
    "3: the lease is renewed": (Agent.tick, "self._renew_lease()", "pass"),
    "3: silence is loss": (decide.lost_ranks, "member.node in peers.silent or", ""),
    "3: a newer node of the VM is loss": (decide.lost_ranks, "or newest.get(member.vm, member.born) > member.born", ""),
    "3: the observer's errors restart the count": (Liveness.was_blind, "seen.since = now", "pass"),
    "4: a start needs every node": (decide._ranked, "if len(beats) < nodes", "if not beats"),
    "4: and each ready": (decide._start, "== (Phase.READY, number, manifest)", ""),
    "4: with the shards of its own rank": (decide._restore, "rank = history.lineup.vms.index(me.vm)", "rank = 0"),
    "4: done needs the uploads": (decide._own_part, "task and not task.flushed", "task and not task.exited"),
    "4: done needs a fresh look": (decide._own_part, "me.checked != attempt.number", "False"),
    "4: done needs an unprompted exit": (decide._mark, "not task.signalled and", ""),
    "4: losing a done node ends nothing": (decide._conclude_attempt, "if rank not in marks]", "]"),
    "5: a close waits for every rank": (
        decide._conclude_attempt,
        "not all(rank in marks or rank in lost for rank in ranks)",
        "not marks and not lost",
    ),
    "5: a notice spends no retry": (decide._conclude_attempt, "mark.verdict is Verdict.NOTICED", "False"),
    "5: nor does a loss": (decide._conclude_attempt, "Cause.LOST or lost", "Cause.LOST"),
    "5: a pause counts as a notice": (decide._mark, "if world.me.paused:", "if False:"),
    "5: a job that kills its node ends": (decide._conclude_run, "and not saved", "and False"),
    "6: a checkpoint is valid only before the close": (
        RoundMerger.publish,
        "not self._run.append(entry)",
        "not (self._run.append(entry) or self._run.append(entry))",
    ),
    "6: the last one is published first": (decide._conclude, "attempt and is_last_word and", "False and"),
    "6: only what is whole is published": (restore_points._whole_library_saves, "files.keys() >= set(needs)", "True"),
    "6: folders are reset to the manifest": (decide._restore, "me.restoring != wanted", "me.restoring is None"),
    "6: pruning spares later rounds": (checkpoints.garbage, "<= (attempt, round_number)", "!= ()"),
}
LIKELY_SEED = {
    "2: a node that was given up kills its ranks": 111,
    "3: the observer's errors restart the count": 91,
    "4: a start needs every node": 133,
    "4: done needs a fresh look": 88,
    "4: done needs an unprompted exit": 48,
    "6: a checkpoint is valid only before the close": 129,
}


def pytest_generate_tests(metafunc):
    if "first" in metafunc.fixturenames:
        metafunc.parametrize("first", range(0, metafunc.config.getoption("--schedules"), BATCH))


def first_violation(tried):
    for seed in tried:
        try:
            simulate(seed)
        except Violation as violation:
            return f"seed {seed}: {violation}"
    return None


def test_no_schedule_breaks_a_promise(first):
    assert first_violation(range(first, first + BATCH)) is None


def test_a_seed_always_gives_the_same():
    assert [simulate(seed).history for seed in range(5)] == [simulate(seed).history for seed in range(5)]


@pytest.mark.parametrize("safeguard", SAFEGUARDS)
@pytest.mark.long
def test_without_a_safeguard_some_schedule_does(safeguard, monkeypatch):
    mutate(monkeypatch, *SAFEGUARDS[safeguard])
    found = first_violation(seeds(1500, LIKELY_SEED.get(safeguard)))
    print(found)
    assert found, "the simulation does not notice"
