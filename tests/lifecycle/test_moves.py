"""Seeded schedules of faults for runs with placements. `make simulate` runs 10,000 of them."""

import pytest

from tests.lifecycle.model import Violation
from tests.lifecycle.moving_world import simulate
from tests.support.mutation import mutate, seeds
from trainctl.agent.protocol import decide, loop
from trainctl.failover import policy
from trainctl.records import moves, status
from trainctl_infra.azure import failover as azure
from trainctl_infra.failover import translate
from trainctl_infra.gcp import failover as gcp

BATCH = 50

IN_THE_DECISION = {
    "an incomplete cluster is released": ("releases = is_due and", "releases = now < 0 and"),
    "the next placement waits until the last is empty": ("is_due and count.total == 0", "is_due"),
    "a replacement gets time to come": ("is_refused or now - since >= rules.wait", "now >= 0"),
    "survivors may finish their uploads": ("now < route.hold_until", "now < 0"),
    "a silent cluster is deleted": ("is_silent = is_full and", "is_silent = now < 0 and"),
    "waiting is not silence": (
        "is_silent = is_full and now > max(leased_until, since + rules.lease)",
        "is_silent = now > leased_until",
    ),
    "nothing starts after the deadline": ("now >= rules.deadline or", ""),
    "the budget holds with no agents": ("cost > rules.budget", "cost < 0"),
    "on-demand waits until the slack is gone": ("now >= route.on_demand_at", "now >= 0"),
    "and comes then": ("now >= route.on_demand_at", "now < 0"),
    "a deleted group stays deleted": ("count.is_missing and last.tried == 0", "now < 0"),
    "an incomplete cluster is charged for": ("max(last.vms, count.up) * seconds", "0"),
}
IN_THE_WORKFLOW = {
    "a move is created only if absent": ("ifGenerationMatch: 0", "predefinedAcl: private"),
    "an ended run gets no VMs": ("state: ended", "state: unreadable"),
    "the timer goes last": ("${not all_gone}", "${false}"),
    "an expired lease is read again": ("sys.now() <= time.parse(lease.expires)", "false"),
    "a blind watchdog keeps to the budget": ("age <= rules.blind_after", "true"),
    "a stray group is emptied": ("${reply.body.targetSize == size}", "${reply.body.targetSize >= size}"),
}
IN_PYTHON = {
    "a move is created only if absent": (azure._Tick._create, ', "If-None-Match": "*"', ""),
    "an ended run gets no VMs": (azure._Tick.steps, "status_of('read_ending')}, 200)", "status_of('read_ending')}, 0)"),
    "the Logic App goes last": (
        azure._Tick._remove_itself_if_gone,
        'logic.is_missing("find_group")',
        '_holds("equals(0, 0)")',
    ),
    "an expired lease is read again": (azure._Tick._end, "in_turn(stop_renewed=_STOP)", "{}"),
    "a blind watchdog keeps to the budget": (azure._Tick._while_blind, "self.rules.blind_after", "10**9"),
    "the agents record the ending": (loop.finalize, "run.put_ended(job, outcome.reason, outcome.at)", "pass"),
    "an attempt starts only where the watchdog is": (decide._start, " if beat.placement == world.placement", ""),
    "the agents renew the route": (loop.Agent._renew_route, "self._placements.renew_route(self._clock.time())", "pass"),
    "the switch leaves time to start": (
        policy._on_demand_at,
        "- seconds_on_demand(left, _seconds_to_start(job, history), timings.tick)",
        "- left + 2 * _seconds_to_start(job, history)",
    ),
    "readers know that a run waits": (status.infer_outcome, "if evidence.move:", "if False:"),
    "a drill closes the zone": (moves.open_placement, "None if is_closed else ", ""),
}


SHOWN_BY = {
    "a replacement gets time to come": "zone",
    "survivors may finish their uploads": "zone",
    "the agents renew the route": "zone",
    "a deleted group stays deleted": "deleted by hand",
    "a move is created only if absent": "slow ticks",
    "an expired lease is read again": "lease lapses",
    "a blind watchdog keeps to the budget": "long outage",
    "a drill closes the zone": "drill",
    "an attempt starts only where the watchdog is": "drill",
    "a silent cluster is deleted": "agents hang",
}
"""Schedules with only this fault show the safeguard's absence sooner than those with any."""
LIKELY_SEED = {
    "survivors may finish their uploads": 97,
    "an attempt starts only where the watchdog is": 53,
    "a drill closes the zone": 53,
    "the agents renew the route": 45,
    "the budget holds with no agents": 27,
}


def pytest_generate_tests(metafunc):
    if "first" in metafunc.fixturenames:
        schedules = metafunc.config.getoption("--schedules")
        metafunc.parametrize("first", range(0, schedules if schedules > 400 else 2 * BATCH, BATCH))


def first_violation(tried, only=None):
    for seed in tried:
        try:
            simulate(seed, only)
        except Violation as violation:
            return f"seed {seed}: {violation}"
    return None


def test_no_schedule_breaks_an_invariant(first):
    assert first_violation(range(first, first + BATCH)) is None


RARE = {
    "an attempt starts just as its cluster loses a VM": (728, 1122, 1469, 2272, 5735, 8430),
    "a silent cluster is preempted before the second look at its lease": (947, 1603, 3199),
}


@pytest.mark.parametrize("case", RARE)
def test_nor_do_those_that_only_the_long_simulation_reaches(case):
    assert first_violation(RARE[case]) is None


@pytest.mark.long
@pytest.mark.parametrize("only", sorted(set(SHOWN_BY.values())))
def test_nor_does_one_kind_of_fault_again_and_again(only):
    assert first_violation(range(100), only) is None


def without(module, right, wrong, monkeypatch):
    source = module.source()
    assert source.count(right) == 1
    monkeypatch.setattr(module, "source", lambda: source.replace(right, wrong))


def assert_noticed(safeguard):
    violation = first_violation(seeds(300, LIKELY_SEED.get(safeguard)), SHOWN_BY.get(safeguard))
    print(violation)
    assert violation, "the simulation does not notice"


@pytest.mark.long
@pytest.mark.parametrize("safeguard", IN_THE_DECISION)
def test_without_a_safeguard_of_the_decision_some_schedule_does(safeguard, monkeypatch):
    without(translate, *IN_THE_DECISION[safeguard], monkeypatch)
    assert_noticed(safeguard)


@pytest.mark.long
@pytest.mark.parametrize("safeguard", IN_THE_WORKFLOW)
def test_without_a_safeguard_of_the_workflow_some_schedule_does(safeguard, monkeypatch):
    without(gcp, *IN_THE_WORKFLOW[safeguard], monkeypatch)
    assert_noticed(safeguard)


@pytest.mark.long
@pytest.mark.parametrize("safeguard", IN_PYTHON)
def test_without_a_safeguard_of_the_logic_app_or_the_agents_some_schedule_does(safeguard, monkeypatch):
    mutate(monkeypatch, *IN_PYTHON[safeguard])
    assert_noticed(safeguard)
