"""Warnings about the scripts that `run` starts: those that are missing, and those that Python cannot compile."""

import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from trainctl.spec.faults import closest
from trainctl.spec.model import Spec

MAX_SCRIPT_BYTES = 10**6
_STARTS_A_SCRIPT = re.compile(r"python[\d.]*|torchrun|deepspeed|accelerate|mpirun|horovodrun|bash|sh|uv")
_SCRIPT = re.compile(r"[\w.][\w./ -]*\.(py|sh)")
_MAY_MAKE_FILES = re.compile(r"\b(git|curl|wget|tar|unzip|cp|mv|ln|rsync|gsutil|gcloud|make|jupyter|bash|sh)\b")


def scripts_of(spec: Spec) -> Iterator[str]:
    """Yields the scripts that `run` starts, and that must come from the workdir."""
    text, earlier = spec.run.split("<<")[0].replace("\\\n", " "), spec.setup or ""
    inputs = tuple(f"{os.path.normpath(one.path)}/" for one in spec.inputs.values() if one.path)
    for words in _commands(text):
        if "cd" in words or "pushd" in words:
            return
        if script := _script_in(words):
            name = os.path.normpath(script)
            if os.path.basename(name) not in earlier and not name.startswith(inputs):
                yield name
        earlier += " ".join(["\n", *words])


def script_warnings(spec: Spec, workdir: Path) -> Iterator[str]:
    for name in scripts_of(spec):
        path = workdir / name
        if os.path.isfile(path):
            if name.endswith(".py") and (error := _syntax_error(path)):
                version = "{}.{}".format(*sys.version_info)
                yield f"'run' starts {name}, which Python {version} cannot compile: {error}. Correct it first."
            continue
        similar = closest(path.name, os.listdir(path.parent)) if os.path.isdir(path.parent) else None
        earlier_lines = spec.run.partition(path.name)[0].rpartition("\n")[0]
        if similar or not _MAY_MAKE_FILES.search(f"{spec.setup}\n{earlier_lines}"):
            advice = f"Did you mean '{Path(name).with_name(similar)}'?" if similar else "Check the path and 'workdir'."
            yield f"'run' starts {name}, which is not in the workdir. {advice}"


def _commands(text: str) -> Iterator[list[str]]:
    """Yields the words of each simple command, up to the first line that is not whole by itself."""
    for line in text.split("\n"):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:
            return
        words: list[str] = []
        for token in [*tokens, ";"]:
            if token.strip(";&|()"):
                words.append(token)
            else:
                yield words
                words = []


def _script_in(words: list[str]) -> str | None:
    words = [word for word in words if not re.match(r"\w+=", word) and word not in ("exec", "time", "then", "do")]
    if not words:
        return None
    if words[0].startswith("./") and _SCRIPT.fullmatch(words[0]):
        return words[0]
    if not _STARTS_A_SCRIPT.fullmatch(os.path.basename(words[0])):
        return None
    for word in words[1:]:
        if word in ("-m", "-c", "--module", ">", ">>"):
            return None
        if word.endswith((".py", ".sh")):
            return word if _SCRIPT.fullmatch(word) else None
    return None


def _syntax_error(path: Path) -> str | None:
    try:
        if path.stat().st_size <= MAX_SCRIPT_BYTES:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(path.read_bytes(), path.name, "exec", dont_inherit=True)
    except SyntaxError as error:
        return f"{error.msg} (line {error.lineno or 1})"
    except ValueError:  # older Pythons raise this for the NULs of UTF-16
        return "it is not UTF-8 text"
    except (OSError, RecursionError, MemoryError):  # packing the workdir reports a file that cannot be read
        return None
    return None
