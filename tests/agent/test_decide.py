"""The lifecycle's rules, one at a time, on the pure state machine."""

import functools
from dataclasses import replace

import pytest

from tests.support.jobs import job
from trainctl.agent.protocol.decide import (
    Append,
    CheckNotice,
    ClusterView,
    Finish,
    Leave,
    NodeState,
    Peers,
    PutResult,
    Signal,
    StartCommand,
    Task,
)
from trainctl.agent.protocol.decide import decide as decide_on
from trainctl.agent.protocol.liveness import Liveness
from trainctl.agent.protocol.peers import PeerWatcher
from trainctl.records.log import Cause, Close, End, History, Member, Outcome, Start, Stop
from trainctl.records.nodes import Failure, Heartbeat, Phase, RankResult, Verdict
from trainctl.records.reasons import Reason
from trainctl.store.bucket import Bucket
from trainctl.store.run import RunStore

NOW = 2000.0
CRASH = Failure("vm-1", 1, 7, NOW, ("boom",))
DONE, CLEAN, NOTICED, CRASHED = (
    RankResult(Verdict.DONE),
    RankResult(Verdict.CLEAN),
    RankResult(Verdict.NOTICED),
    RankResult(Verdict.CLEAN, CRASH),
)


def beat(node, vm, born=1.0, phase=Phase.READY, ready_for=1):
    return Heartbeat(node, vm, f"10.0.0.{vm[-1]}", born, 1, phase, ready_for, 29500)


def start(attempt=1):
    members = (Member("a", "vm-0", "10.0.0.0", 1.0, 29500), Member("b", "vm-1", "10.0.0.1", 1.0, 29500))
    return Start(NOW, attempt, members, 29500)


def attempts(*causes):
    for number, cause in enumerate(causes, 1):
        yield from (start(number), End(NOW, number, cause, 1), Close(NOW, number, cause, (CRASH,)))


def decide(*entries, me=None, peers=None, marks=(), now=NOW, **of_job):
    history = functools.reduce(History.after, entries, History())
    return decide_on(
        ClusterView(
            job(**of_job),
            history,
            replace(me or NodeState("a"), merged=1, prepared=False),
            now,
            peers,
            dict(enumerate(marks)),
        )
    )


def finished(**task):
    return Task(1, exited=True, flushed=True, **task)


def test_a_start_needs_every_node_ready_for_this_attempt():
    first = beat("a", "vm-0")
    assert decide(peers=Peers((beat("b", "vm-1"), first))) == Append(start())
    for other in (beat("b", "vm-1", phase=Phase.SETUP), beat("b", "vm-1", ready_for=0), beat("b", "vm-0", born=2)):
        assert decide(peers=Peers((first, other))) is None


def test_a_survivor_keeps_its_rank_when_a_replacement_has_a_new_name():
    ready = Peers((beat("b", "vm-1", ready_for=2), beat("new", "vm-2", ready_for=2)))
    members = decide(*attempts(Cause.NOTICE), peers=ready).entry.members
    assert [member.vm for member in members] == ["vm-2", "vm-1"]


def test_only_a_member_launches():
    assert decide(start(), me=NodeState("b")) == StartCommand(start(), 1)
    assert decide(start(), me=NodeState("late")) is None


def test_done_needs_exit_0_the_uploads_and_a_fresh_look_at_the_metadata():
    assert decide(start(), me=NodeState("a", Task(1, exited=True))) is None
    assert decide(start(), me=NodeState("a", finished())) == CheckNotice(1)
    assert decide(start(), me=NodeState("a", finished(), checked=1)) == PutResult(1, 0, DONE)
    assert (
        decide(start(), me=NodeState("a", finished(upload_error="full"), checked=1)).entry.reason
        is Reason.UPLOAD_FAILED
    )


def test_exit_0_after_a_notice_or_a_signal_is_no_success():
    noticed, end = NodeState("a", finished(), noticed=True, checked=1), End(NOW, 1, Cause.NOTICE, 0)
    assert decide(start(), me=noticed) == Append(end)
    assert decide(start(), end, me=noticed) == PutResult(1, 0, NOTICED)
    assert decide(start(), end, me=NodeState("a", finished(signalled=True), checked=1)) == PutResult(1, 0, CLEAN)
    assert decide(start(), end, me=NodeState("a", finished(), noticed=True, marked=1)) == Leave()


def test_success_needs_every_rank():
    me = NodeState("a", finished(), marked=1)
    assert decide(start(), me=me, marks=[DONE]) is None
    assert decide(start(), me=me, marks=[DONE, DONE]).entry.reason is Reason.COMPLETED


def test_losing_a_node_ends_the_attempt_unless_it_was_done():
    me, silent = NodeState("b", Task(1)), Peers(silent=frozenset("a"))
    assert decide(start(), me=me, peers=silent) == Append(End(NOW, 1, Cause.LOST, 0))
    assert decide(start(), me=me, peers=Peers((beat("new", "vm-0", born=2),))).entry.cause is Cause.LOST
    assert decide(start(), me=me, peers=silent, marks=[DONE]) is None


@pytest.mark.parametrize(
    ("marks", "silent", "cause"),
    [([CLEAN, CRASHED], "", Cause.FAILED), ([NOTICED, CRASHED], "", Cause.NOTICE), ([CRASHED], "b", Cause.LOST)],
)
def test_a_failure_counts_only_if_every_node_was_healthy(marks, silent, cause):
    log, me = (start(), End(NOW, 1, Cause.FAILED, 1)), NodeState("a", finished(), marked=1)
    assert decide(*log, me=me, marks=marks, peers=Peers(silent=frozenset(silent))).entry.cause is cause


def test_a_close_waits_for_every_rank():
    log = (start(), End(NOW, 1, Cause.FAILED, 1))
    assert decide(*log, me=NodeState("a", finished(), marked=1), marks=[CLEAN], peers=Peers()) is None


def test_preemptions_spend_no_retry_but_a_job_that_kills_its_node_ends():
    assert decide(*attempts(*[Cause.NOTICE] * 9, Cause.FAILED), retries=1) is None
    assert decide(*attempts(Cause.FAILED, Cause.FAILED), retries=1).entry.reason is Reason.COMMAND_FAILED
    assert decide(*attempts(*[Cause.LOST] * 4)) is None
    assert decide(*attempts(*[Cause.LOST] * 5)).entry.reason is Reason.LOST


def test_a_node_that_was_given_up_for_lost_kills_its_ranks_at_once():
    assert decide(*attempts(Cause.LOST), me=NodeState("b", Task(1))) == Signal(0)


def test_the_deadline_signals_first_and_needs_no_bucket():
    assert decide(start(), me=NodeState("a", Task(1)), now=9000) == Signal(25)
    assert decide(start(), me=NodeState("a", Task(1, signalled=True)), now=9000).entry.reason is Reason.TIME_LIMIT


def test_an_incomplete_cluster_does_not_bill_for_ever():
    assert decide(peers=Peers((beat("a", "vm-0"),), short_for=1799)) is None
    assert decide(peers=Peers((beat("a", "vm-0"),), short_for=1801)).entry.reason is Reason.NO_CAPACITY


def test_nothing_starts_after_a_stop_or_an_outcome():
    ready, stop = Peers((beat("a", "vm-0"), beat("b", "vm-1"))), Stop(NOW, Reason.DESTROYED, "")
    assert decide(stop, peers=ready) == Append(Outcome(NOW, Reason.DESTROYED, ""))
    assert decide(start(), stop) == CheckNotice(1)
    assert decide(start(), stop.outcome(NOW)) == Finish()


def test_silence_is_counted_on_the_observers_clock_and_not_while_it_was_blind():
    liveness = Liveness("me", lost_after=30)
    liveness.observe({"a": "1", "old": "1"}, 0)
    liveness.observe({"a": "2", "old": "1"}, 5)
    assert (liveness.live, liveness.lost) == ({"me", "a"}, set())
    liveness.was_blind(100)
    liveness.observe({"a": "2", "old": "1"}, 129)
    assert liveness.lost == set()
    liveness.observe({"a": "2", "old": "1"}, 131)
    assert (liveness.live, liveness.lost) == ({"me"}, {"a", "old"})


def test_a_shortage_is_counted_from_when_it_was_first_seen(tmp_path):
    run, now = RunStore(Bucket.folder(tmp_path), job().id), 0
    watcher = PeerWatcher(job(nodes=1), run, "a", lambda: now)
    run.put_heartbeat(beat("a", "vm-0"))
    watcher.look(0)
    run.put_heartbeat(beat("a", "vm-0", phase=Phase.LEAVING))
    for now, short_for in ((20, 0), (25, 5)):  # noqa: B007
        watcher.look(0)
        assert watcher.peers.short_for == short_for
