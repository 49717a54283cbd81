"""Seeded schedules of faults for kept nodes and for `--after`. `make simulate` runs 10,000 of each."""

import pytest

from tests.lifecycle.model import Violation
from tests.lifecycle.succession_worlds import KeptWorld, WaitingWorld, simulate
from tests.support.mutation import mutate
from trainctl.agent.protocol.retention import NodeRetention
from trainctl.failover import followers

BATCH = 25
SAFEGUARDS = {
    "kept nodes go on time": (KeptWorld, NodeRetention._keep, "now >= self._until", "False"),
    "and no sooner": (KeptWorld, NodeRetention._renew_lease, "self._run.put_lease(until)", "pass"),
    "the watchdog leaves a waiting run alone": (WaitingWorld, followers.hold, "launching_until=NEVER", "hold_until=0"),
    "a failure starts nothing": (WaitingWorld, followers.tell_followers, "is Reason.COMPLETED", "is not None"),
}


def pytest_generate_tests(metafunc):
    if "first" in metafunc.fixturenames:
        schedules = metafunc.config.getoption("--schedules")
        metafunc.parametrize("first", range(0, schedules if schedules > 400 else BATCH, BATCH))


def first_violation(world, seeds):
    for seed in seeds:
        try:
            simulate(world, seed)
        except Violation as violation:
            return f"seed {seed}: {violation}"
    return None


@pytest.mark.parametrize("world", [KeptWorld, WaitingWorld])
def test_no_schedule_leaves_anything_billing(world, first):
    assert first_violation(world, range(first, first + BATCH)) is None


@pytest.mark.long
@pytest.mark.parametrize("safeguard", SAFEGUARDS)
def test_without_a_safeguard_some_schedule_does(safeguard, monkeypatch):
    world, *change = SAFEGUARDS[safeguard]
    mutate(monkeypatch, *change)
    assert first_violation(world, range(100)), "the simulation does not notice"
