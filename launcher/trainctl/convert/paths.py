"""Finds a path in a script, guesses whether the script writes there, and moves it."""

import re

from trainctl.system.shell_text import Quoting, parts

_HOME = r"(?:~|\$HOME|\$\{HOME\}|/root|/home/(?:ubuntu|gcpuser|azureuser|sky))"
_NAMES_OF_CHECKPOINTS = re.compile(r"ckpt|checkpoint", re.IGNORECASE)
_NAMES_OF_RESULTS = re.compile(
    r"(?<![a-z])(out(put)?s?(dir)?|ckpts?|checkpoints?|results?|artifacts?|logs?(dir)?|logging|save|runs|export"
    r"|(model|job|work|exp)[-_]?dir)(?![a-z])",
    re.IGNORECASE,
)


def pattern_of(path: str) -> str:
    """Returns a pattern for the path and for the start of paths below it. `~` matches each way to write the home."""
    whole = _HOME + re.escape(path[1:]) if path.startswith("~/") else re.escape(path)
    return rf"(?:(?<=:-)|(?<![\w./~}})*$-]))(?<!\w\"){whole}(?![\w.-])"


def names_results(text: str) -> bool:
    return bool(_NAMES_OF_RESULTS.search(text))


def names_checkpoints(text: str) -> bool:
    return bool(_NAMES_OF_CHECKPOINTS.search(text))


def is_written(path: str, script: str) -> bool:
    """Says whether the path's name, or the command or option before it, suggests that the script writes there."""
    for match in re.finditer(rf"(?m)^(.*?){pattern_of(path)}\S*(?=(.*))", script):
        before, after = match.groups()
        last_word = (before.rstrip("\"' ").split() or [""])[-1]
        is_destination = re.search(r"\b(cp|mv|rsync)\s+\S", before) and not after.strip()
        if is_destination or re.search(r">$|^(tee|touch|-o)$", last_word) or re.search(r"\bmkdir\s[^;&|]*$", before):
            return True
        if re.search("^-|=$", last_word) and names_results(last_word) and not re.search("resume|load|init", last_word):
            return True
    return names_results(path)


def moved(script: str, path: str, variable: str, below: str = "") -> str:
    """Replaces the path by a variable's value. `below` is added to that, and must need no quoting."""
    forms = {Quoting.NONE: f'"${variable}"', Quoting.DOUBLE: f"${{{variable}}}", Quoting.SINGLE: f"'\"${variable}\"'"}
    starts = {match.start(): match.end() for match in re.finditer(pattern_of(path), script)}
    pieces, copied, position = [], 0, 0
    for quoting, text in parts(script):
        for start in (start for start in starts if position <= start < position + len(text) and quoting in forms):
            pieces += [script[copied:start], forms[quoting], below]
            copied = starts[start]
        position += len(text)
    return "".join([*pieces, script[copied:]])


def mentions(script: str, path: str) -> bool:
    return bool(re.search(pattern_of(path), without_comments(script)))


def without_comments(script: str) -> str:
    return "".join(text for quoting, text in parts(script) if quoting is not Quoting.COMMENT)
