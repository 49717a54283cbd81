"""A YAML file as plain lists, dicts and strings, with the line of every value.

Every scalar stays the text that was typed. The field that receives it decides what `no` or `3.10` means.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from trainctl.spec.faults import KeyPath, SourcePosition, SpecError, SpecFault, quoted

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 20_000

CURLY_QUOTES = "\u201c\u201d\u2018\u2019\u201e"
_INVISIBLE = re.compile("[\u00a0\u200b\ufeff\u2007\u202f\u3000]")


class Blank(str):
    """A value that YAML calls null. It leaves a field at its default, and in `env` it is the text typed."""


@dataclass
class Document:
    source: str
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[KeyPath, SourcePosition] = field(default_factory=dict)
    faults: list[SpecFault] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    whole_lines: dict[KeyPath, int] = field(default_factory=dict)
    """This maps each `|` block to the line on which its text begins."""

    def place(self, path: KeyPath) -> SourcePosition:
        """Returns the position of the value, or else of its nearest parent."""
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path, SourcePosition(self.source, 1))

    def also_at(self, old: KeyPath, new: KeyPath) -> None:
        """Gives a value that has been moved, and all that is in it, its old positions under the new path."""
        self.places |= {new + path[len(old) :]: at for path, at in self.places.items() if path[: len(old)] == old}
        if old in self.whole_lines:
            self.whole_lines[new] = self.whole_lines[old]

    def fault(self, path: KeyPath, message: str) -> None:
        self.faults.append(SpecFault(self.place(path), message))


def read(path: Path) -> Document:
    source = str(path)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        advice = "Check the path, or write a starter spec with 'trainctl init'."
        raise _refusal(source, 0, f"cannot read this file: {error.strerror}. {advice}") from None
    if len(data) > MAX_BYTES:
        raise _refusal(source, 1, "this file is over 1 MB. Move scripts and data into files of their own.")
    document = Document(source)
    tree = parse(decode(data, source), document, ())
    if not isinstance(tree, dict | Blank):
        raise _refusal(source, 1, "expected lines of 'field: value', with a space after each colon.")
    document.data = tree if isinstance(tree, dict) else {}
    return document


def parse(text: str, document: Document, path: KeyPath) -> Any:
    """Returns the value of `text`, and records its positions in `document` below `path`."""
    try:
        _check_size(text, document.source)
        nodes = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.value != ""]
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, document.source) from None
    if len(nodes) > 1:
        message = "a second document begins here. Keep one spec in a file, or remove the '---' above."
        raise _refusal(document.source, nodes[1].start_mark.line + 1, message)
    return _Builder(document).build(nodes[0], path, 0) if nodes else Blank()


def _refusal(source: str, line: int, message: str) -> SpecError:
    return SpecError([SpecFault(SourcePosition(source, line), message)])


def decode(data: bytes, source: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))  # YAML and JSON have the same rules for this
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _refusal(source, line, "this line is not UTF-8 text. Save the file as UTF-8.") from None
    return re.sub(r"\r+\n|\r", "\n", text).removesuffix("\x1a")  # DOS ends a file with Ctrl-Z


def _check_size(text: str, source: str) -> None:
    """Reads events, which needs no recursion, so that the composer never meets a file that is too deep."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        _check_limits(depth, count // 2, SourcePosition(source, event.start_mark.line + 1 if event.start_mark else 1))


def _check_limits(depth: int, values: int, place: SourcePosition) -> None:
    if depth > MAX_DEPTH:
        message = f"nesting goes over {MAX_DEPTH} levels. Flatten it, and let no alias contain itself."
        raise SpecError([SpecFault(place, message)])
    if values > MAX_VALUES:
        message = f"there are over {MAX_VALUES:,} values once aliases are expanded. Move data out of this file."
        raise SpecError([SpecFault(place, message)])


def _syntax_error(error: yaml.YAMLError, text: str, source: str) -> SpecError:
    if isinstance(error, yaml.reader.ReaderError):
        message = f"this line holds the control character U+{error.character:04X}. Delete it."
        return _refusal(source, text.count("\n", 0, error.position) + 1, message)
    assert isinstance(error, yaml.MarkedYAMLError)
    problem, mark = error.problem or "", error.problem_mark
    if error.context_mark and re.search("quoted scalar|simple key|flow", error.context or ""):
        mark = error.context_mark
    lines, number = text.split("\n"), mark.line if mark else 0
    nearby = "\n".join(lines[max(0, number - 1) : number + 1])
    if "\\t" in problem:
        message = "this line has a tab, which YAML does not allow here. Use spaces."
    elif _INVISIBLE.search(nearby):
        message = "a no-break or invisible space stands on this line or the one above. Type a plain space."
    elif set(nearby) & set(CURLY_QUOTES):
        message = "curly quotes do not quote in YAML. Type straight ones."
    elif "mapping values" in problem:
        message = "unexpected ': '. Check the indentation, or put the whole value in quotes."
    elif "quoted scalar" in (error.context or "") and "end of" in problem:
        message = "a quote opened on this line is never closed. Close it."
    elif "simple key" in (error.context or ""):
        message = "expected 'field: value'. Add the colon and a space, or indent this line."
    else:
        message = f"this is not valid YAML: {problem}. Check the indentation and the quotes."
    return _refusal(source, number + 1, message)


class _Builder:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._values = 0

    def _place(self, node: yaml.Node) -> SourcePosition:
        return SourcePosition(self._document.source, node.start_mark.line + 1)

    def _fault(self, node: yaml.Node, message: str) -> None:
        self._document.faults.append(SpecFault(self._place(node), message))

    def _count(self, node: yaml.Node, depth: int) -> None:
        self._values += 1
        _check_limits(depth, self._values, self._place(node))

    def build(self, node: yaml.Node, path: KeyPath, depth: int) -> Any:
        self._count(node, depth)
        self._document.places.setdefault(path, self._place(node))
        if node.tag.startswith("!") and node.tag not in ("!", "!!"):
            self._fault(node, f"YAML reads {quoted(node.tag)} as a tag. Put the whole value in quotes.")
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            pairs = self._pairs(node, depth)
            self._document.places.update({(*path, name): self._place(key) for name, (key, _) in pairs.items()})
            return {name: self.build(value, (*path, name), depth + 1) for name, (_, value) in pairs.items()}
        assert isinstance(node, yaml.ScalarNode)
        if node.style == "|":
            self._document.whole_lines[path] = node.start_mark.line + 2
        return Blank(node.value) if node.tag.endswith(":null") else self._text(node)

    def _text(self, node: yaml.ScalarNode) -> str:
        text: str = node.value
        if not node.style and text and text[0] in CURLY_QUOTES and text[-1] in CURLY_QUOTES:
            self._fault(node, "curly quotes do not quote in YAML, and would stay in the value. Type straight ones.")
            return text.strip(CURLY_QUOTES)
        return text

    def _pairs(self, node: yaml.MappingNode, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """Returns the map's key and value nodes by name, with `<<` merged in."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._count(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                self._fault(key, "YAML reads '{{' as nested maps. Put the whole value in quotes.")
            elif key.tag.endswith(":merge"):
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if isinstance(other, yaml.MappingNode):
                        merged = self._pairs(other, depth + 1) | merged
                    else:
                        self._fault(key, "'<<' merges maps only. Give it an alias of one, like '<<: *defaults'.")
            elif _INVISIBLE.search(key.value):
                self._fault(key, "this line has a no-break or invisible space. Type a plain space.")
            elif (name := self._text(key)) in own:
                first = self._place(own[name][0]).line
                self._fault(key, f"{quoted(name)} is given twice, here and on line {first}. Keep one.")
            else:
                own[name] = (key, value)
        return merged | own
