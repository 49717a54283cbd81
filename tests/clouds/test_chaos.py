"""Real training through random kills. `make chaos` makes a hundred."""

import contextlib
import random
import signal

import psutil
import pytest

from tests.support.clouds import assert_nothing_left
from tests.support.training import Training, weights
from tests.support.waiting import until
from trainctl.store.bucket import Bucket
from trainctl.store.run import RunStore

pytestmark = pytest.mark.long


def workers(cloud):
    found = []
    for process in cloud.billing():
        with contextlib.suppress(psutil.Error):
            found += [process] * ("LOCAL_RANK" in process.environ())
    return found


@pytest.mark.timeout(7200)
def test_nothing_is_lost_or_left(user, cloud, tmp_path, shared_folder, request):
    kills, chance = request.config.getoption("--kills"), random.Random(0)
    steps = 150 * kills
    user.workspace({"publish": "0.2s", "poll": "0.1s", "grace": "5s"})
    training = Training(user, tmp_path, steps, every=10, limits={"retries": 100})
    training.brake(0, 0.05)
    run = RunStore(Bucket.folder(user.home / "bucket"), user.up("--detach")["id"])

    def kill_one(processes):
        with contextlib.suppress(psutil.Error, IndexError):
            chance.choice(processes).send_signal(signal.SIGKILL)
            return True

    ways = {
        "notice": lambda: user.run("preempt", "--node", chance.randrange(2), code=None).code == 0,
        "no notice": lambda: user.run("preempt", "--node", chance.randrange(2), "--no-notice", code=None).code == 0,
        "agent": lambda: kill_one(cloud.agents()),
        "worker": lambda: kill_one(workers(cloud)),
    }
    for number in range(kills):
        way, executed, saved = chance.choice(list(ways)), len(training.executed()), len(run.replay().checkpoints)
        # Most kills come in the middle of training. The rest come while the last is still being recovered from.
        if number % 4 == 0:
            attempts = len(run.history.attempts)
            until(lambda: len(run.replay().checkpoints) > saved and run.history.checkpoints[-1].attempt >= attempts)  # noqa: B023
        if number % 4 == 0 or chance.random() < 0.5:
            more = chance.randint(8, 25)
            until(lambda: len(training.executed()) > executed + more)  # noqa: B023
        until(ways[way])

    training.brake(steps)
    status = user.json("wait")
    print(f"{kills} kills, {status['attempts']} attempts, {len(training.executed()) - steps} steps repeated")
    assert weights(user.download()["model.pt"]) == training.undisturbed(shared_folder)
    assert [point["step"] for point in user.json("metrics")] == list(range(steps))
    until(lambda: not cloud.billing())
    assert_nothing_left(cloud)
    assert len(list(user.home.glob("bucket/runs/*/blobs/*"))) <= 10
