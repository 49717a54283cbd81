"""Passes what follows `--` on the command line to the spec's `run`."""

import dataclasses
import re
import shlex
from collections.abc import Sequence

from trainctl.errors import UsageError
from trainctl.spec.load import Loaded
from trainctl.system.progress import Progress

_READS_ARGUMENTS = re.compile(r"\$\{?[@*1-9]")
_SINGLE_QUOTED = re.compile(r"""\\.|("(?:[^"\\]|\\.)*")|'[^']*'""", re.DOTALL)
_QUOTED = re.compile(r"""\\.|"(?:[^"\\]|\\.)*"|'[^']*'""", re.DOTALL)
_ENDS_ELSEWHERE = re.compile(r"\||(^|\s)#|([;&}]|\b(done|fi)|(^|[;&]\s*)\(.*\))$")


def with_arguments(loaded: Loaded, arguments: Sequence[str], progress: Progress) -> Loaded:
    if not arguments:
        return loaded
    run, words = loaded.spec.run, shlex.join(arguments)
    plain = _QUOTED.sub("_", run.strip())
    if _READS_ARGUMENTS.search(_SINGLE_QUOTED.sub(lambda match: match[1] or "", run)):
        run = f"set -- {words}; {run}"
    elif "\n" in plain:
        progress.warn(
            """'run' has several lines, and does not seem to use its arguments. Put "$@" where they belong."""
        )
        run = f"set -- {words}; {run}"
    elif _ENDS_ELSEWHERE.search(plain):
        advice = """Write "$@" right after the script's own arguments, as in: python train.py "$@" | tee log"""
        raise UsageError(f"At the end of this 'run', the arguments would not reach the script. {advice}")
    else:
        run = f"{run.strip()} {words}"
    return dataclasses.replace(loaded, spec=loaded.spec.model_copy(update={"run": run}))
