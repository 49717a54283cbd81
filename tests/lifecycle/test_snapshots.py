"""A reader that skips to the snapshot learns the same as one that replays the whole log."""

import dataclasses

import pytest

from tests.lifecycle.model import Bucket
from tests.lifecycle.world import simulate
from trainctl.records import codec, snapshot
from trainctl.store.run import RunStore


def what_matters(history, keep):
    ranks = [history.kept(keep), history.resume_from(keep), history.resumes_sharded(keep), history.newest_logs]
    return dataclasses.replace(history, checkpoints=(), proven=frozenset(), logs=()), ranks


@pytest.mark.parametrize("seed", range(25))
def test_on_the_logs_of_simulated_runs(seed, monkeypatch):
    monkeypatch.setattr(snapshot, "SPARE", 1)
    world = simulate(seed)
    reader = RunStore(bucket := Bucket(world), world.job.id)
    assert what_matters(reader.replay(), world.job.keep) == what_matters(world.history, world.job.keep)

    stored = codec.encode(snapshot.snapshot_of(world.history, world.job.keep))
    for text, is_usable in [
        (stored, True),
        (stored[:50], False),
        (stored.replace(b'"edition":', b'"edition":9'), False),
    ]:
        bucket.put(reader.keys.snapshot, text)
        requests = []
        history = RunStore(Bucket(world, lambda: requests.append(1)), world.job.id).replay()  # noqa: B023
        assert what_matters(history, world.job.keep) == what_matters(world.history, world.job.keep)
        assert len(requests) < 16 if is_usable else len(requests) >= world.history.length
