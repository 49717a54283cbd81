"""What the tests of sweeps share."""

UNIT = {"x": {"distribution": "uniform", "min": 0, "max": 1}}
REPORT = """echo "{\\"loss\\": $x}" >> $TRAINCTL_METRICS_FILE"""


def block(trials, parallel=1, space=UNIT, **fields):
    return {"trials": trials, "parallel": parallel, "metric": "loss", "sampler": "random", "space": space, **fields}


def choices(*values):
    return {"x": {"distribution": "categorical", "values": list(values)}}


def states(user, *run):
    return [trial["state"] for trial in user.json("trials", *run)]
