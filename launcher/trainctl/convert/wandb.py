"""Converts a W&B sweep file."""

import re
import shlex
from typing import Any

from trainctl.convert.draft import Draft, script
from trainctl.convert.fields import Fields, Inexpressible
from trainctl.convert.wandb_space import Space
from trainctl.spec.sweep import MAX_TRIALS

DEFAULT_TRIALS = 32

_SAMPLERS = {"grid": "grid", "random": "random", "bayes": "auto"}
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_JSON_FILE = '"$TRAINCTL_SCRATCH_DIR/sweep.json"'
_MACROS = {
    "${env}": "",
    "${interpreter}": "python",
    "${args}": "${args}",
    "${args_no_hyphens}": "${args_no_hyphens}",
    "${args_json_file}": _JSON_FILE,
    "${args_json}": f'"$(cat {_JSON_FILE})"',
}


def convert(sweep: Fields, draft: Draft) -> None:
    sweep.skip("apiVersion", "kind")
    method = sweep.text("method", "bayes").lower()
    if method not in _SAMPLERS:
        raise Inexpressible(f"method: trainctl has nothing like '{method}'. Use grid, random or bayes.")
    draft.put("name", sweep.text("name"))
    for name in ("project", "entity"):
        if value := sweep.text(name):
            draft.add_variable(f"WANDB_{name.upper()}", value)
    if image := sweep.text("image_uri"):
        draft.put("container", image)
    space = Space(sweep, draft)
    _trials(sweep, method, space, draft)
    last_line = _metric(sweep.section("metric"), draft)
    _early_termination(sweep.section("early_terminate"), draft)
    draft.put("sweep.space", space.settings)
    nested = " --nested" if space.is_nested else ""
    configure = (
        f'python -m trainctl.sdk.wandb_config "$TRAINCTL_SCRATCH_DIR"{nested} ${{args_no_hyphens}}\n'
        'export WANDB_SWEEP_PARAM_PATH="$TRAINCTL_SCRATCH_DIR/sweep.yaml"  # for wandb.config'
    )
    draft.put("run", script(configure, _command(sweep, space, draft), last_line))
    draft.note(
        "resources", "a sweep file names no machine. For a cloud, add 'cloud', 'resources' and 'sweep.parallel'."
    )
    draft.note("secrets", "if the script logs to W&B from a cloud, list WANDB_API_KEY here.")


def _trials(sweep: Fields, method: str, space: Space, draft: Draft) -> None:
    trials = sweep.number("run_cap", 0)
    if not trials and method == "grid" and space.points > MAX_TRIALS:
        trials = MAX_TRIALS + 1
    if trials > MAX_TRIALS:
        draft.note("run_cap", f"a sweep has at most {MAX_TRIALS:,} trials, so it ends after that many.")
    if not trials and method != "grid":
        trials = DEFAULT_TRIALS
        draft.note("run_cap", f"without it W&B searches until it is stopped. The spec has 'sweep.trials: {trials}'.")
    draft.put("sweep.trials", min(trials, MAX_TRIALS) or None)
    draft.put("sweep.sampler", _SAMPLERS[method])


def _metric(metric: Fields, draft: Draft) -> str:
    """Returns a last line for `run`, if it needs one."""
    if not (name := metric.text("name")):
        draft.put("sweep.metric", "finished")
        draft.note("metric", "there is none, so each trial logs 'finished'. To rank the trials, set 'sweep.metric'.")
        return """echo '{"finished": 1}' >> "$TRAINCTL_METRICS_FILE\""""
    draft.put("sweep.metric", name)
    draft.put("sweep.goal", metric.text("goal", "minimize"))
    draft.note("metric", f"each trial must give '{name}' to wandb.log or trainctl.log. W&B's summary is not read.")
    return ""


def _early_termination(settings: Fields, draft: Draft) -> None:
    if settings.text("type").lower() != "hyperband":
        return
    draft.put("sweep.pruner", "hyperband")
    if left_out := [name for name in ("min_iter", "max_iter", "s", "eta", "strict") if settings.take(name) is not None]:
        text = f"trainctl takes hyperband's rungs from the first complete trial, and leaves out {', '.join(left_out)}."
        draft.note("early_terminate", text)


def _command(sweep: Fields, space: Space, draft: Draft) -> str:
    """W&B starts the command with no shell, so each item is one word."""
    program, words = sweep.text("program"), []
    for item in map(str, sweep.items("command") or _DEFAULT_COMMAND):
        if "${program}" in item and not program:
            raise Inexpressible("it names no 'program'. Add the script that trains, like 'program: train.py'.")
        if item in _MACROS:
            words.append(_MACROS[item])
        elif item.startswith("${args_"):
            words += [_option(item, name, setting) for name, setting in space.settings.items()]
        else:
            words.append(_with_variables(item.replace("${program}", program), draft))
    return " ".join(filter(None, words))


def _option(macro: str, name: str, setting: dict[str, Any]) -> str:
    value = f'"${{{name}}}"'
    if macro == "${args_no_boolean_flags}":
        if {"True", "False"} & set(map(str, setting.get("values", [setting.get("value")]))):
            return f"$(case {value} in True) echo --{name};; False) ;; *) echo --{name}={value};; esac)"
        return f"--{name}={value}"
    forms = {
        "${args_no_equals}": f"--{name} {value}",
        "${args_append_hydra}": f"+{name}={value}",
        "${args_override_hydra}": f"++{name}={value}",
    }
    if macro not in forms:
        raise Inexpressible(f"command: trainctl does not know {macro}. Use ${{args}} or ${{args_no_hyphens}}.")
    return forms[macro]


def _with_variables(item: str, draft: Draft) -> str:
    pieces = re.split(r"\$\{envvar:([A-Za-z_]\w*)\}", item)
    for name in pieces[1::2]:
        draft.add_secret(name)
        draft.note(f"${{envvar:{name}}}", "it is listed in 'secrets'. Export it before 'trainctl up'.")
    words = [f'"${piece}"' if index % 2 else shlex.quote(piece) for index, piece in enumerate(pieces) if piece]
    return "".join(words) or "''"
