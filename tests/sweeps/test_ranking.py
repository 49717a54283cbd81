"""The value by which a trial is ranked."""

import pytest

from tests.support.sweeps import block
from trainctl.plan.sweep import design
from trainctl.records import codec, keys
from trainctl.records.metrics import Column, MetricChunk
from trainctl.spec.model import Spec
from trainctl.store.bucket import Bucket
from trainctl.store.curve import TrialMetric
from trainctl.store.run import RunStore


@pytest.mark.parametrize(
    ("fields", "attempts", "value"),
    [
        ({}, [{0: 0.1, 1: 0.9}], 0.9),
        ({"rank_by": "best"}, [{0: 0.5, 1: 0.1, 2: 0.9, 3: "NaN", 4: "-Infinity"}], 0.1),
        ({"rank_by": "best", "goal": "maximize"}, [{0: 0.5, 1: 0.9, 2: 0.1}], 0.9),
        ({"rank_by": "best"}, [{0: 0.5, 1: 0.3, 2: 0.1}, {2: 0.4, 3: 0.6}], 0.3),  # the restart replaces step 2
        ({"rank_by": "best"}, [{None: 0.1}, {None: 0.2}], 0.1),
        ({"rank_by": "best"}, [{0: "Infinity"}], float("inf")),
        ({"rank_by": "best"}, [], None),
    ],
)
def test_a_trial_is_ranked_by_its_last_or_its_best_finite_value(tmp_path, fields, attempts, value):
    run = RunStore(Bucket.folder(tmp_path), "trial")
    for attempt, points in enumerate(attempts, 1):
        chunk = MetricChunk("vm", (Column("loss", attempt, list(points), list(points.values())),))
        run.bucket.put(keys.chunk(run.keys.metrics, f"node{9 - attempt}", 1), codec.encode(chunk))
    sweep = design(Spec.model_validate({"run": "true", "sweep": block(4, **fields)}))
    assert TrialMetric(run, sweep).read().value == value
