"""Hands a trial's settings to `wandb.config`, as W&B's own agent does. Specs from `trainctl convert` run this.

    python -m trainctl.sdk.wandb_config FOLDER [--nested] NAME=VALUE...

It writes `sweep.yaml`, which W&B reads if `WANDB_SWEEP_PARAM_PATH` names it, and the same values as `sweep.json`.
"""

from __future__ import annotations

import ast
import json
import re
import sys
from pathlib import Path
from typing import Any


def _value(text: str) -> Any:
    try:
        value = ast.literal_eval(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, SyntaxError, TypeError):
        return text
    return value


def _with_plain_floats(text: str) -> str:
    """To YAML, `1e-05` is text and `1.0e-05` is a number."""
    return re.sub(r'("(?:[^"\\]|\\.)*")|(?<![\d.])(\d+)(?=e[-+])', lambda match: match[1] or f"{match[2]}.0", text)


def main(folder: str, *words: str) -> None:
    config: dict[str, Any] = {}
    for word in words:
        name, equals, text = word.partition("=")
        if equals:
            *parents, last = name.split(".") if "--nested" in words else [name]
            section = config
            for parent in parents:
                section = section.setdefault(parent, {})
            section[last] = _value(text)
    wrapped = json.dumps({name: {"value": value} for name, value in config.items()}, ensure_ascii=False)
    Path(folder, "sweep.yaml").write_text(_with_plain_floats(wrapped), encoding="utf-8")
    Path(folder, "sweep.json").write_text(json.dumps(config), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
