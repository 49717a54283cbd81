"""An interpreter for as much of Google's Workflows language as a watchdog needs. It fails on anything else."""

import ast
import json
import operator
import re
from datetime import datetime

import yaml

from tests.simcloud.web import Refusal

_COMPARISONS = {ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Gt: operator.gt, ast.Lt: operator.lt}
_CONSTANTS = {"true": True, "false": False, "null": None}
_STEP_KEYS = {"call", "args", "result", "switch", "condition", "next", "return", "raise", "try", "except", "steps"}


class Raised(Exception):
    def __init__(self, tag, message, **more):
        super().__init__(message)
        self.value = {"tags": [tag], "message": message, **more}


class _Return(Exception):
    pass


class _Jump(Exception):
    pass


def _parse_time(text):
    if not re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)", str(text)):
        raise Raised("ValueError", f"{text!r} is not RFC 3339")
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


class Workflow:
    def __init__(self, source, send, now, sleep):
        """`send(method, url, authenticated)` gives a Response or raises a Refusal."""
        assert len(source.encode()) <= 128 * 1024
        self._routines = yaml.safe_load(source)
        self._send, self._sleep = send, sleep
        self._functions = {"sys.now": now, "time.parse": _parse_time, "map.get": dict.get}

    def execute(self, argument):
        (name,) = self._routines["main"]["params"]
        return self._routine("main", {name: argument})

    def _routine(self, name, arguments):
        assert arguments.keys() == set(self._routines[name]["params"]), f"wrong arguments for {name}"
        try:
            self._steps(self._routines[name]["steps"], arguments)
        except _Return as result:
            return result.args[0]
        return None

    def _steps(self, steps, scope):
        names, index = [next(iter(step)) for step in steps], 0
        while index < len(steps):
            try:
                self._step(steps[index][names[index]], scope)
                index += 1
            except _Jump as jump:
                if jump.args[0] not in names:
                    raise
                index = names.index(jump.args[0])

    def _step(self, step, scope):
        assert step.keys() <= _STEP_KEYS, f"unknown keys in the step {step}"
        if "try" in step:
            try:
                self._step(step["try"], scope)
            except Raised as error:
                scope[step["except"]["as"]] = error.value
                self._steps(step["except"]["steps"], scope)
        if "call" in step:
            scope[step.get("result")] = self._call(step["call"], self._value(step.get("args", {}), scope))
        if chosen := next((case for case in step.get("switch", []) if self._value(case["condition"], scope)), None):
            self._step(chosen, scope)
        self._steps(step.get("steps", []), scope)
        if "raise" in step:
            error = Raised("", "")
            error.value = self._value(step["raise"], scope)
            raise error
        if "return" in step or step.get("next") == "end":
            raise _Return(self._value(step.get("return"), scope))
        if "next" in step:
            raise _Jump(step["next"])

    def _call(self, name, args):
        if name == "sys.sleep":
            return self._sleep(args["seconds"])
        if name not in ("http.get", "http.delete"):
            return self._routine(name, args)
        assert args.keys() <= {"url", "timeout", "auth"}
        try:
            reply = self._send(name[5:].upper(), args["url"], args.get("auth") == {"type": "OAuth2"})
        except Refusal as refusal:
            if refusal.status == 0:  # only an HttpError has a code
                raise Raised("ConnectionError", str(refusal)) from None
            raise Raised("HttpError", str(refusal), code=refusal.status) from None
        is_json = reply.headers.get("Content-Type") == "application/json"
        return {"code": reply.status, "body": json.loads(reply.body) if is_json else reply.body}

    def _value(self, given, scope):
        if isinstance(given, dict):
            return {key: self._value(item, scope) for key, item in given.items()}
        if not (isinstance(given, str) and given.startswith("${")):
            return given
        assert len(given) <= 400, "an expression has at most 400 characters"
        return _evaluate(ast.parse(given[2:-1], mode="eval").body, _CONSTANTS | self._functions | scope)


def _evaluate(node, scope):
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return scope[name]
        case ast.Attribute(owner, name):
            if not isinstance(fields := _evaluate(owner, scope), dict) or name not in fields:
                raise Raised("KeyError", f"key not found: {name}")
            return fields[name]
        case ast.UnaryOp(ast.Not(), operand):
            return not _evaluate(operand, scope)
        case ast.Compare(left, [comparison], [right]):
            return _COMPARISONS[type(comparison)](_evaluate(left, scope), _evaluate(right, scope))
        case ast.Call(function, arguments, []):
            return scope[ast.unparse(function)](*(_evaluate(argument, scope) for argument in arguments))
    raise AssertionError(f"the interpreter does not know {ast.unparse(node)}")
