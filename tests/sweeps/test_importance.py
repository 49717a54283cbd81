"""Which settings a sweep's trials show to matter."""

import math
import random
import statistics

from tests.support.jobs import job
from trainctl.records.journal import TrialState
from trainctl.records.space import Dimension, Sweep
from trainctl.records.study import Study, Trial
from trainctl.reports.importance import importance

SPACE = (
    Dimension("unread", 0, 1),
    Dimension("optimizer", texts=("adam", "sgd", "lion")),
    Dimension("layers", 1, 4, step=1, whole=True),
    Dimension("lr", 1e-5, 1e-1, log=True),
)


def shares(seed, loss_of, trials=30):
    """Draws random trials. After the first five, one that is worse than the median of the finished ones is pruned."""
    draw, study = random.Random(seed), Study(job(sweep=Sweep(trials, 1, "loss", False, "random", SPACE)))
    for number in range(trials):
        point = {"unread": draw.random(), "optimizer": draw.randrange(3), "layers": draw.randint(1, 4)}
        point["lr"] = 10 ** draw.uniform(-5, -1)
        loss, finished = loss_of(point, draw), [trial.value for trial in study.in_state(TrialState.COMPLETE)]
        if len(finished) >= 5 and loss > statistics.median(finished):
            study.trials.append(Trial(number, point, 0, TrialState.PRUNED, value=loss + 1, last_step=3))
        else:
            study.trials.append(Trial(number, point, 0, TrialState.COMPLETE, value=loss, last_step=20))
    return importance(study)


def of_lr(point, draw):
    return (math.log10(point["lr"]) + 3) ** 2


def test_the_only_setting_that_the_loss_depends_on_comes_first():
    firsts = [next(iter(shares(seed, of_lr)), None) for seed in range(100)]
    assert set(firsts) <= {"lr", None}
    assert firsts.count("lr") >= 98


def test_it_cannot_tell_when_the_loss_is_noise_or_constant_or_the_trials_are_few():
    assert sum(bool(shares(seed, lambda point, draw: draw.random())) for seed in range(50)) <= 1
    assert shares(0, lambda point, draw: 1) == shares(0, of_lr, trials=4) == {}


def test_a_second_setting_gets_its_share():
    result = shares(0, lambda point, draw: of_lr(point, draw) + 1.5 * (point["optimizer"] == 1), trials=60)
    assert [name for name, share in result.items() if share] == ["lr", "optimizer"]
