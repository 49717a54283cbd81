"""One line of a job's metrics."""

import json
from typing import Any


def parse_point(text: str) -> tuple[int | None, dict[str, float]]:
    """The step and the numbers. A line that is no JSON object has none."""
    try:
        fields: dict[str, Any] = json.loads(text.removeprefix("\ufeff"))
        step = fields.pop("step", None)
        values = {name: float(value) for name, value in fields.items() if isinstance(value, int | float)}
        return None if step is None else int(step), values
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None, {}


def from_hypertune(text: str) -> str | None:
    """A line of Vertex AI's `cloudml-hypertune` as one of ours. It writes numbers as text, and no step as step 0."""
    try:
        fields: dict[str, Any] = json.loads(text)
        step = int(fields.pop("global_step", 0))
        point = {name: float(fields[name]) for name in fields.keys() - {"timestamp", "trial", "checkpoint_path"}}
        return json.dumps(point | {"step": step} if step else point)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
