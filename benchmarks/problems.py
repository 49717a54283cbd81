"""Problems for the samplers, each a space and a loss whose least value is known. All are minimized."""

import functools
import itertools
import math
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Values = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    kind: str
    space: dict[str, dict[str, Any]]
    loss: Callable[[Values], float]
    least: float = 0
    noise: float = 0
    """The deviation of what the sampler is told. Regret is the true loss of the trial that looked best."""


def _box(count: int, low: float, high: float) -> dict[str, dict[str, Any]]:
    return {f"x{n}": {"distribution": "uniform", "min": low, "max": high} for n in range(count)}


def _log(low: float, high: float) -> dict[str, Any]:
    return {"distribution": "log_uniform", "min": low, "max": high}


def _choices(count: int, each: int) -> dict[str, dict[str, Any]]:
    return {f"c{n}": {"distribution": "categorical", "values": list("abcdefgh"[:each])} for n in range(count)}


def _branin(v: Values) -> float:
    x, y = 15 * v["x0"] - 5, 15 * v["x1"]
    bowl = (y - 5.1 * x**2 / (4 * math.pi**2) + 5 * x / math.pi - 6) ** 2
    return float(bowl + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x) + 10)


_HARTMANN: dict[int, tuple[list[list[float]], list[list[int]]]] = {
    3: (
        [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
    ),
    6: (
        [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]],
        [
            [1312, 1696, 5569, 124, 8283, 5886],
            [2329, 4135, 8307, 3736, 1004, 9991],
            [2348, 1451, 3522, 2883, 3047, 6650],
            [4047, 8828, 8732, 5743, 1091, 381],
        ],
    ),
}


def _hartmann(v: Values) -> float:
    def well(widths: Any, centre: Any) -> float:
        return math.exp(-sum(a * (x - p / 1e4) ** 2 for a, x, p in zip(widths, v.values(), centre, strict=True)))

    return -sum(depth * well(*shape) for depth, *shape in zip((1, 1.2, 3, 3.2), *_HARTMANN[len(v)], strict=True))


def _network(v: Values) -> float:
    """Shaped like a validation loss: the best rate depends on the optimizer and the depth."""
    rate, floor = {"adam": (-3, 0), "sgd": (-1.3, 0.05), "rmsprop": (-3.4, 0.02)}[v["optimizer"]]
    off = math.log10(v["lr"]) - rate + 0.1 * (v["layers"] - 5)
    return float(floor + 0.2 * off**2 + 0.02 * (v["layers"] - 5) ** 2 + 2 * (v["dropout"] - 0.2) ** 2)


def _table(name: str, pairs: float) -> Callable[[Values], float]:
    """Each choice costs something, and so does each pair of neighbours, but for those of one best combination."""

    @functools.cache
    def cost(*chosen: tuple[str, str]) -> float:
        is_best = all(value == random.Random(f"{name}{key}").choice("abc") for key, value in chosen)
        return 0 if is_best else random.Random(f"{name}{chosen}").random()

    def loss(v: Values) -> float:
        chosen = [(key, value) for key, value in v.items() if key.startswith("c")]
        rates = sum(0.3 * (math.log10(value) + 3) ** 2 for key, value in v.items() if key == "lr")
        return sum(map(cost, chosen)) + pairs * sum(map(cost, chosen, chosen[1:])) + rates

    return loss


def _diverging(v: Values) -> float:
    """Past a rate that depends on the momentum, the loss explodes."""
    rate = math.log10(v["lr"] / (1 - v["x0"]))
    return float(0.1 * (rate + 1) ** 2 + (v["x0"] - 0.8) ** 2 + max(0, 10 ** (4 * (rate + 0.7)) - 1))


def _rosenbrock(v: Values) -> float:
    x = list(v.values())
    return float(sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(x)))


def _bowl(v: Values) -> float:
    return float(sum((x - 0.3) ** 2 / (1 + n) for n, x in enumerate(v.values())))


def _digits(v: Values) -> float:
    """The example's own training. Its least loss is unknown, so the regret is the held-out loss itself."""
    sys.path[:0] = {str(Path(__file__).parents[1] / "stacks/digits")} - set(sys.path)
    from tune import fit

    return float(fit(**v, report=lambda epoch, loss, accuracy: None)[1])


_NETWORK = {
    "lr": _log(1e-5, 1),
    "layers": {"distribution": "int", "min": 1, "max": 8},
    "dropout": {"distribution": "uniform", "min": 0, "max": 0.6},
    "optimizer": {"distribution": "categorical", "values": ["adam", "sgd", "rmsprop"]},
}


def _digits_space() -> dict[str, dict[str, Any]]:
    import yaml

    return dict(yaml.safe_load((Path(__file__).parents[1] / "stacks/digits/sweep.yaml").read_text())["sweep"]["space"])


REPORTED = {
    "branin": Problem("smooth", _box(2, 0, 1), _branin, 0.397887),
    "hartmann-6": Problem("smooth", _box(6, 0, 1), _hartmann, -3.32237),
    "network": Problem("smooth", _NETWORK, _network),
    "noisy-branin": Problem("noisy", _box(2, 0, 1), _branin, 0.397887, noise=1),
    "noisy-network": Problem("noisy", _NETWORK, _network, noise=0.05),
    "choices": Problem("categorical", _choices(6, 5), _table("choices", pairs=0.5)),
    "choices-and-rate": Problem("categorical", _choices(5, 4) | {"lr": _log(1e-5, 1e-1)}, _table("rate", pairs=0.3)),
    "digits": Problem("real", _digits_space(), _digits),
}
FOR_THE_RULE = {
    "rosenbrock-4": Problem("smooth", _box(4, -2, 2), _rosenbrock),
    "diverging": Problem("cliff", _box(1, 0, 0.99) | {"lr": _log(1e-5, 1)}, _diverging),
    "bowl-20": Problem("smooth", _box(20, 0, 1), _bowl),
    "noisy-hartmann-3": Problem("noisy", _box(3, 0, 1), _hartmann, -3.86278, noise=0.2),
    "few-choices": Problem("categorical", _choices(4, 8), _table("few", pairs=1)),
    "many-choices": Problem("categorical", _choices(10, 3), _table("many", pairs=0.5)),
}
"""`auto` and the samplers' settings were chosen on these, and on none of the others."""
