"""Splits a bash script by its quoting, so that text can be replaced in the way that suits its place."""

import re
from collections.abc import Iterator
from enum import Enum, auto

_PART = re.compile(
    r"""(?P<escaped>\\.)
    |(?P<comment>(?<![^\s;&|(])\#[^\n]*)
    |(?P<ansi>\$'(?:[^'\\]|\\.)*')
    |(?P<single>'[^']*')
    |(?P<double>"(?:[^"\\]|\\.)*")
    |(?<!<)<<-?[ \t]*(?P<quote>['"\\]?)(?P<word>[A-Za-z_][\w-]*)['"]?
      (?P<rest>[^\n]*\n)(?P<body>.*?)^\t*(?P=word)$""",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)


class Quoting(Enum):
    NONE = auto()
    SINGLE = auto()
    DOUBLE = auto()
    """The body of a here-document with an unquoted delimiter is expanded in the same way."""
    LITERAL = auto()
    """Nothing here can be expanded: an escaped character, `$'...'`, or a here-document with a quoted delimiter."""
    COMMENT = auto()


_QUOTING = {"single": Quoting.SINGLE, "double": Quoting.DOUBLE, "comment": Quoting.COMMENT}


def parts(script: str) -> Iterator[tuple[Quoting, str]]:
    """Yields pieces that add up to the script. A quoted piece includes its quotes."""
    position = 0
    for match in _PART.finditer(script):
        if match["word"]:
            yield Quoting.NONE, script[position : match.start("rest")]
            yield from parts(match["rest"])
            yield Quoting.LITERAL if match["quote"] else Quoting.DOUBLE, match["body"]
            position = match.end("body")
        else:
            yield Quoting.NONE, script[position : match.start()]
            yield _QUOTING.get(match.lastgroup or "", Quoting.LITERAL), match[0]
            position = match.end()
    yield Quoting.NONE, script[position:]
