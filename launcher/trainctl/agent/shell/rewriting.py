"""Inserts the calls of `checks.sh` into a script. Every line keeps its number."""

from __future__ import annotations

import os
import re
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from trainctl.agent.shell import stages
from trainctl.agent.shell.notes import FAILED_LINE
from trainctl.agent.shell.python_path import keeping_hooks
from trainctl.agent.shell.syntax import Pipeline, ShellCommand, parse, walk
from trainctl.agent.shell.words import NotUnderstood, Token

CHECKS = Path(__file__).with_name("checks.sh")
COMPOUND = "compound"
"""This kind of stage is a loop, a group or a function. Its failure matters if that of a program in it was noted."""

_LOAD_CHECKS = f". {shlex.quote(str(CHECKS))}"
_SIDE_EFFECT = re.compile(r"\$\(|[<>]\(|`|\n|\$\{[^}]*[=?]")
_COPIES_FUNCTIONS = re.compile(r"\b(declare|typeset|export) +-[a-z]*f")


def checked_script(text: str, folder: Path, name: str) -> str:
    """Returns the script for `bash -e`. The checks keep their notes in `folder`, and call the script `name`."""
    start = shlex.join(["__trainctl_start", str(folder), sys.executable, str(CHECKS.parent)])
    note = _quietly(f'echo "$? $LINENO" >{shlex.quote(str(folder / FAILED_LINE))} || :')
    start += f"; trap {shlex.quote(note)} ERR"
    return f"{_quietly(f'{_LOAD_CHECKS}; {start}')}; {_with_checks(text, name, is_nested=False)}\n"


def checked_nested_script(text: str, name: str, first: str = ":") -> str | None:
    """Adds checks to a script that the job runs with bash, or returns None if it needs none. `first` runs first."""
    checked = _with_checks(text, name, is_nested=True)
    return None if checked == text else f"{_quietly(f'{_LOAD_CHECKS}; {first}')}; {checked}"


def _with_checks(text: str, name: str, is_nested: bool) -> str:
    try:
        return _Rewriter(keeping_hooks(text), name, is_nested).rewritten()
    except (NotUnderstood, RecursionError):
        return text


def _quietly(commands: str) -> str:
    """Wraps the commands so that `set -x` does not show them."""
    return f"{{ {commands}; }} 2>/dev/null"


@dataclass(frozen=True)
class _Context:
    in_stage: bool = False
    """The code may be running as a part of a pipeline's stage."""
    is_tested: bool = False
    """`&&`, `||` or the caller of the enclosing function tests the result."""


class _Rewriter:
    def __init__(self, text: str, name: str, is_nested: bool) -> None:
        self._text, self._name, self._is_nested = text, name, is_nested
        self._script = parse(text)
        self._edits: list[tuple[int, int, str]] = []
        """Each replaces the text between two positions. Those at one position apply in their order."""
        pipelines = list(walk(self._script))
        self._commands = sorted((stage for pipe in pipelines for stage in pipe.stages), key=lambda stage: stage.start)
        self._functions = {command.function for command in self._commands if command.function}
        tested = (pipe for pipe in pipelines if pipe.is_tested or pipe.operator)
        self._tested = {stage.words[0].text for pipe in tested for stage in pipe.stages if stage.words}
        self._has_compound_stage = COMPOUND in (self._kind(stage) for pipe in pipelines for stage in pipe.stages[:-1])

    def rewritten(self) -> str:
        self._visit(self._script, _Context())
        pieces, position = [], 0
        for start, end, text in sorted(self._edits, key=lambda edit: edit[0]):
            pieces += [self._text[position:start], text]
            position = end
        return "".join([*pieces, self._text[position:]])

    def _insert(self, position: int, text: str) -> None:
        self._edits.append((position, position, text))

    def _visit(self, pipelines: list[Pipeline], outer: _Context) -> None:
        for pipeline in pipelines:
            following = self._command_after(pipeline)
            if pipeline.is_tested or (pipeline.operator == "||" and following in ("true", ":")):
                continue
            context = replace(outer, is_tested=outer.is_tested or bool(pipeline.operator))
            has_check = self._needs_check(pipeline, following)
            has_note = self._needs_note(pipeline, context, following)
            if has_check or has_note:
                self._insert(pipeline.start, "{ ")
            for index, stage in enumerate(pipeline.stages):
                is_watched = has_check and self._may_leave_early(pipeline, index)
                if is_watched:
                    self._insert(stage.start, "{ ")
                self._visit_stage(
                    stage, replace(context, in_stage=context.in_stage or stage is not pipeline.stages[-1])
                )
                if is_watched:
                    self._insert(stage.end, f"; {_quietly(f'__trainctl_note_end $? {stage.start} && :')}; }}")
            if has_check:
                self._insert(pipeline.end, f"{self._check(pipeline, context, following)}; }}")
            elif has_note:
                self._insert(pipeline.end, f" || {_quietly('__trainctl_note_crash $?')} || __trainctl_return $?; }}")

    def _visit_stage(self, stage: ShellCommand, context: _Context) -> None:
        if not stage.function:
            self._visit(stage.body, context)
            self._check_inline_script(stage.words)
        elif not _COPIES_FUNCTIONS.search(self._text):  # the shell that gets a copy would lack the checks
            self._visit(stage.body, _Context(self._has_compound_stage, stage.function in self._tested))

    def _check_inline_script(self, words: list[Token]) -> None:
        """The text after `bash -c` is checked too, unless another machine, user or container is to run it."""
        argv = [word.value for word in words]
        inner = stages.unwrapped(argv)
        if "sudo" in argv or not inner or os.path.basename(inner[0]) != "bash":
            return
        if (position := stages.inline_script(inner)) is None:
            return
        word = words[len(argv) - len(inner) + position]
        if word.is_literal and "\\" not in word.text and (checked := checked_nested_script(word.value, "bash -c")):
            self._edits.append((word.start, word.end, shlex.quote(checked)))

    def _command_after(self, pipeline: Pipeline) -> str:
        """Returns the text from the pipeline's end to the end of the next simple command, and any function it calls."""
        simple = next((stage for stage in self._commands if stage.start >= pipeline.end and not stage.body), None)
        if simple is None:
            return ""
        called = [command for command in self._commands if simple.words and command.function == simple.words[0].text]
        text = re.sub(r"(?m)(^|\s)#.*", "", self._text[pipeline.end : simple.end]).strip("|&; \t\n\\")
        return text + "".join(self._text[command.start : command.end] for command in called)

    def _kind(self, stage: ShellCommand) -> str:
        if stage.body or (stage.words and stage.words[0].text in self._functions):
            return COMPOUND
        return stages.classify([word.value for word in stage.words])

    def _needs_check(self, pipeline: Pipeline, following: str) -> bool:
        if pipeline.is_background or "PIPESTATUS" in following:
            return False
        ignored = {stages.UTILITY, stages.TOOL} if self._is_nested else {stages.UTILITY}
        return any(self._kind(stage) not in ignored for stage in pipeline.stages[:-1])

    def _needs_note(self, pipeline: Pipeline, context: _Context, following: str) -> bool:
        """Says whether the pipeline is a program whose failure may become that of a compound stage."""
        if not context.in_stage or pipeline.is_background or len(pipeline.stages) > 1:
            return False
        if pipeline.operator == "||" and not re.match(r"(exit|return)\b", following):
            return False
        stage = pipeline.stages[0]
        is_substituted = bool(stage.words) and not stage.words[0].is_literal
        return self._kind(stage) == stages.PROGRAM or (is_substituted and any(".py" in w.text for w in stage.words))

    def _may_leave_early(self, pipeline: Pipeline, index: int) -> bool:
        """Says whether the stage may exit before its input ends, and so break the pipe of a stage that matters."""
        is_tee = [word.text for word in pipeline.stages[index].words[:1]] == ["tee"]
        return not is_tee and any(self._kind(stage) != stages.UTILITY for stage in pipeline.stages[:index])

    def _check(self, pipeline: Pipeline, context: _Context, following: str) -> str:
        """Returns the text that follows the pipeline. `checks.sh` explains each call."""
        line = self._text.count("\n", 0, pipeline.start) + 1
        place = shlex.quote(f"line {line} of {self._name}")
        calls = [f'__trainctl_begin "$?" {self._mode(context, following)} {place} "${{PIPESTATUS[@]}}"']
        for index in reversed(range(1, len(pipeline.stages))):
            if self._may_leave_early(pipeline, index):
                calls.append(f"__trainctl_reader {pipeline.stages[index].start}")
            writer = pipeline.stages[index - 1]
            if (kind := self._kind(writer)) != stages.UTILITY:
                calls.append(f"__trainctl_stage {index - 1} {kind} {self._arguments(writer, kind)}")
        if pipeline.stages[-1].words and self._may_leave_early(pipeline, len(pipeline.stages) - 1):
            calls.append("__trainctl_last_in_braces")
        check = _quietly("; ".join(calls))
        if self._ends_in_grep(pipeline):
            check = f" && {check} || {_quietly('; '.join([*calls, '__trainctl_last_failed']))}"
        else:
            check = f"; {check}"
        return f"{check}; {_quietly('__trainctl_verdict')} || __trainctl_return $?; {_quietly('__trainctl_go_on && :')}"

    def _mode(self, context: _Context, following: str) -> str:
        if re.search(r"\$\{?\?", following) and following != "exit $?":
            return "warn"
        return "status" if self._is_nested and not context.is_tested and "set +e" not in self._text else "errexit"

    def _ends_in_grep(self, pipeline: Pipeline) -> bool:
        """grep finds nothing when its program has crashed, and `-e` would exit with grep's code before the check.

        The check then follows `||`. That turns `-e` off within the stages, so none may be shell code.
        """
        kinds = {self._kind(stage) for stage in pipeline.stages}
        last = [word.text for word in pipeline.stages[-1].words[:1]]
        return last in (["grep"], ["egrep"]) and kinds <= {stages.PROGRAM, stages.UTILITY}

    def _arguments(self, stage: ShellCommand, kind: str) -> str:
        """An unknown command is passed whole, for bash to expand again. Of any other, the warning needs the name."""
        if kind == stages.UNKNOWN:
            return " ".join("_" if _SIDE_EFFECT.search(word.text) else word.text for word in stage.words)
        return shlex.quote(self._text[stage.start : stage.end].splitlines()[0][:60].rstrip("\\ "))
