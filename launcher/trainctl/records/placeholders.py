"""Rewrites `${args}` and `${model.lr}` in a sweep's `run`, which bash alone cannot expand.

They become references to the trial's variables. A value never enters the script's text, so bash cannot execute it.
"""

import re
from collections.abc import Collection, Mapping

from trainctl.system.shell_text import Quoting, parts

PREFIXES = {"args": "--", "args_no_hyphens": ""}
"""Each of these placeholders stands for all the settings, with this before each name."""

_REFERENCE = re.compile(r"\\.|\$\{([^{}\s$]+)\}|\$(\w+)", re.DOTALL)
_NESTED_SHELL = re.compile(r"sh(\s+-\w+)*\s+-\w*c\s+$")


def assigns(script: str, name: str) -> bool:
    """Says whether the script gives a value to a shell variable of this name."""
    code = "".join(text if quoting is Quoting.NONE else " " for quoting, text in parts(script))
    commands = "for|read|mapfile|readarray|local|declare|printf -v"
    return bool(re.search(rf"(?<![^\s;&|(])({name}\+?=|({commands})\s+([\w-]+[ \t]+)*{name}\b)", code))


def expand(run: str, variables: Mapping[str, str], placeholders: Collection[str]) -> str:
    """`variables` maps each setting to its variable. `placeholders` are those of `PREFIXES` that are in force."""
    replacements = {name: _word("", variable) for name, variable in variables.items() if name != variable}
    for placeholder in placeholders:
        words = (_word(f"{PREFIXES[placeholder]}{name}=", variable) for name, variable in variables.items())
        replacements[placeholder] = " ".join(words)

    def replace(match: re.Match[str]) -> str:
        return replacements.get(match[1] or match[2], match[0])

    quoted_whole = {f'"${form}"' for name in placeholders for form in (name, f"{{{name}}}")}
    script = ""
    for quoting, text in parts(run):
        if text in quoted_whole and script[-1:].isspace():  # like "$@", it gives a word for each setting
            script += _REFERENCE.sub(replace, text[1:-1])
        elif quoting in (Quoting.NONE, Quoting.DOUBLE) or (quoting is Quoting.SINGLE and _NESTED_SHELL.search(script)):
            script += _REFERENCE.sub(replace, text)
        else:
            script += text
    return script


def _word(prefix: str, variable: str) -> str:
    """This form gives one word both inside and outside double quotes."""
    return f'${{{variable}+"{prefix}${variable}"}}'
