"""An interpreter for as much of the Logic Apps language as a watchdog needs. It fails on anything else."""

import ast
import email.utils
import json
import operator
import re
from datetime import datetime, timezone

from tests.simcloud.clock import Clock
from tests.simcloud.web import Refusal, Request

_KEYS = {
    "Http": {"inputs", "operationOptions"},
    "Wait": {"inputs"},
    "If": {"expression", "actions", "else"},
}
_COMPARISONS = {"equals": operator.eq, "greater": operator.gt}


def check(definition):
    """What Azure checks when a definition is saved."""
    assert definition.keys() == {"$schema", "contentVersion", "triggers", "actions"}
    assert [trigger["type"] for trigger in definition["triggers"].values()] == ["Recurrence"]

    def names(actions):
        for name, action in actions.items():
            assert action.keys() <= {"type", "runAfter", *_KEYS[action["type"]]}, f"unknown keys in {name}"
            assert action["runAfter"].keys() <= actions.keys(), f"{name} runs after an action of another scope"
            yield from (name, *names(action.get("actions", {})), *names(action.get("else", {}).get("actions", {})))

    found = list(names(definition["actions"]))
    assert len(found) == len(set(found)), "two actions have one name"


class Execution:
    def __init__(self, cloud, workflow):
        self._cloud, self._workflow = cloud, workflow
        self.done = {}

    def run(self, actions):
        waiting = dict(actions)
        while waiting:
            name = next(name for name, action in waiting.items() if action["runAfter"].keys().isdisjoint(waiting))
            action = waiting.pop(name)
            if all(self.done[other]["status"] in statuses for other, statuses in action["runAfter"].items()):
                self.done[name] = getattr(self, f"_{action['type'].lower()}")(action)
            else:
                self.done[name] = {"status": "Skipped"}

    def _wait(self, action):
        interval = action["inputs"]["interval"]
        assert isinstance(interval["count"], int)
        self._cloud.closed.wait(interval["count"] * {"Second": 1, "Minute": 60}[interval["unit"]])
        return {"status": "Succeeded"}

    def _if(self, action):
        tests = (pair for condition in action["expression"]["and"] for pair in condition.items())
        try:
            holds = all(_COMPARISONS[name](*map(self._value, operands)) for name, operands in tests)
        except (LookupError, TypeError, ValueError):
            return {"status": "Failed"}
        self.run((action if holds else action["else"])["actions"])
        return {"status": "Succeeded"}

    def _http(self, action):
        cloud, inputs = self._cloud, action["inputs"]
        login = inputs["authentication"]
        assert login["type"] == "ManagedServiceIdentity"
        assert login["identity"] in self._workflow["identity"]["userAssignedIdentities"]
        token = cloud.access.token(cloud.find(login["identity"])["principalId"], login["audience"])
        headers = {name: self._value(value) for name, value in inputs.get("headers", {}).items()}
        request = Request.to(inputs["method"], inputs["uri"], headers | {"Authorization": token})
        try:
            if account := re.match(r"https://(\w+)\.blob\.core\.windows\.net/", inputs["uri"]):
                assert email.utils.parsedate(headers["x-ms-date"])
                request.path = f"/{account[1]}{request.path}"
                reply = cloud.blobs.serve(request)
            else:
                assert inputs["uri"].startswith("https://management.azure.com/")
                reply = cloud.rest(request)
        except Refusal as refusal:  # with no answer there are no outputs
            return {"status": "Failed", **({"outputs": {"statusCode": refusal.status}} if refusal.status else {})}
        assert reply.status != 202 or action.get("operationOptions") == "DisableAsyncPattern", "it would poll"
        is_json = reply.headers.get("Content-Type") == "application/json"
        outputs = {"statusCode": reply.status, "body": json.loads(reply.body) if is_json else {"$content": ""}}
        return {"status": "Succeeded" if reply.status < 300 else "Failed", "outputs": outputs}

    def _value(self, given):
        if not (isinstance(given, str) and given.startswith("@")):
            return given
        source = re.sub(r"\?\[('\w+')\]", r"[\1:]", given[1:].strip("{}"))  # a slice stands for `?[]`
        return self._evaluate(ast.parse(source, mode="eval").body)

    def _evaluate(self, node):
        match node:
            case ast.Constant(value):
                return value
            case ast.Subscript(owner, ast.Slice(ast.Constant(key))):
                return (self._evaluate(owner) or {}).get(key)
            case ast.Subscript(owner, ast.Constant(key)):
                return self._evaluate(owner)[key]
            case ast.Call(ast.Name("utcNow"), []):
                return datetime.fromtimestamp(self._cloud.now(), timezone.utc).isoformat()
            case ast.Call(ast.Name("utcNow"), [ast.Constant("r")]):
                return email.utils.formatdate(usegmt=True)
            case ast.Call(ast.Name("ticks"), [moment]):
                return datetime.fromisoformat(self._evaluate(moment)).timestamp()
            case ast.Call(ast.Name("actions"), [ast.Constant(name)]):
                return self.done[name]
            case ast.Call(ast.Name("body"), [ast.Constant(name)]):
                return self.done[name]["outputs"]["body"]
        raise AssertionError(f"the interpreter does not know {ast.unparse(node)}")


class LogicApps(Clock):
    def fire(self, workflow):
        (execution := Execution(self._cloud, workflow)).run(workflow["definition"]["actions"])
        self.results.append({name: action["status"] for name, action in execution.done.items()})
