"""A W&B sweep's `parameters` as a search space."""

import math
from decimal import Decimal
from statistics import NormalDist
from typing import Any

from trainctl.convert.draft import Draft
from trainctl.convert.fields import Fields, Inexpressible

QUANTILES = 99


class Space:
    def __init__(self, sweep: Fields, draft: Draft) -> None:
        self._draft = draft
        self.settings: dict[str, dict[str, Any]] = {}
        self.is_nested = False
        self._add(sweep, "")

    @property
    def points(self) -> int:
        """Counts the combinations of the listed values."""
        return math.prod(len(setting["values"]) for setting in self.settings.values() if "values" in setting)

    def _add(self, parent: Fields, prefix: str) -> None:
        for name, data in parent.mapping("parameters").items():
            parameter = parent.inner(data, f"parameters.{name}")
            if "parameters" in parameter:
                self.is_nested = True
                self._add(parameter, f"{prefix}{name}.")
                self._draft.note(parameter.path, f"each nested setting is an option of its own, like --{name}.NAME.")
            elif "value" in data:  # it may be null
                parameter.skip("value", "distribution")
                self.settings[prefix + name] = {"value": _as_passed(data["value"])}
            else:
                self.settings[prefix + name] = self._setting(parameter, data)

    def _setting(self, parameter: Fields, data: dict[str, Any]) -> dict[str, Any]:
        kind = parameter.text("distribution")
        if "values" in parameter:
            if parameter.take("probabilities"):
                self._draft.note(parameter.where("probabilities"), "they are left out, so all values are as likely.")
            return {
                "values": list({str(value): value for value in map(_as_passed, parameter.items("values"))}.values())
            }
        kind = kind or ("int_uniform" if type(data.get("min")) is type(data.get("max")) is int else "uniform")
        step = parameter.number("q", 1) if kind.startswith("q_") else None
        if step is not None and step <= 0:
            raise Inexpressible(f"{parameter.where('q')}: give a number above 0.")
        kind = kind.removeprefix("q_")
        try:
            if kind in ("normal", "log_normal"):
                return self._normal(parameter, kind, step)
            return self._range(parameter, kind, step)
        except (OverflowError, ValueError):
            advice = "With log_uniform, min and max are exponents of e, and log_uniform_values takes the values."
            raise Inexpressible(f"{parameter.path}: its numbers do not suit {kind}. {advice}") from None

    def _range(self, parameter: Fields, kind: str, step: float | None) -> dict[str, Any]:
        if kind not in ("uniform", "int_uniform") and not kind.removeprefix("inv_").startswith("log_uniform"):
            raise Inexpressible(f"{parameter.path}: trainctl has no {kind} distribution. Give a range or 'values'.")
        low, high = parameter.number("min"), parameter.number("max")
        if kind in ("log_uniform", "inv_log_uniform"):  # these take natural logarithms
            sign = -1 if kind.startswith("inv_") else 1
            low, high = sorted(float(f"{math.exp(sign * end):.6g}") for end in (low, high))
            self._draft.note(parameter.path, f"W&B reads this min and max as exponents, so it is {low} to {high}.")
        if step is None:
            distribution = {"uniform": "uniform", "int_uniform": "int"}.get(kind, "log_uniform")
            return {"distribution": distribution, "min": low, "max": high}
        first, last = round(low / step), round(high / step)
        bounds = {"min": _times(first, step), "max": _times(last, step)}
        if kind == "uniform":
            return {"distribution": "int" if isinstance(step, int) else "uniform", **bounds, "step": step}
        if step == 1 and first > 0:
            return {"distribution": "log_int", **bounds}
        count = min(last - first, QUANTILES) or 1
        ratio = math.log(high) - math.log(low)
        return self._listed(parameter, [low * math.exp(ratio * n / count) for n in range(count + 1)], step)

    def _normal(self, parameter: Fields, kind: str, step: float | None) -> dict[str, Any]:
        normal = NormalDist(parameter.number("mu", 0), parameter.number("sigma", 1))
        values = normal.quantiles(QUANTILES + 1)
        return self._listed(parameter, list(map(math.exp, values)) if kind == "log_normal" else values, step)

    def _listed(self, parameter: Fields, quantiles: list[float], step: float | None) -> dict[str, Any]:
        values = sorted({_times(round(value / step), step) if step else float(f"{value:.4g}") for value in quantiles})
        text = f"trainctl has no such distribution, so {len(values)} of its quantiles are listed, all as likely."
        self._draft.note(parameter.path, text)
        return {"values": values}


def _times(count: int, step: float) -> float:
    """It computes in decimal, so that three steps of 0.1 make 0.3."""
    return count * step if isinstance(step, int) else float(count * Decimal(str(step)))


def _as_passed(value: object) -> object:
    """W&B's agent formats a value with Python's `str`, so a script gets `True`, `None` and `['a', 1]`."""
    return value if type(value) in (int, float) else str(value)
