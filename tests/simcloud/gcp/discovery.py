"""Judges requests by Google's discovery documents: paths, parameters, fields, types, enums and patterns."""

import functools
import json
import re
from importlib import resources
from urllib.parse import unquote

_TYPES = {"string": str, "boolean": bool, "integer": int, "number": (int, float), "array": list, "object": dict}


class Invalid(AssertionError):
    pass


@functools.cache
def document(api):
    folder = resources.files("googleapiclient") / "discovery_cache/documents"
    return json.loads((folder / f"{api}.v1.json").read_text("utf-8"))


def check_body(api, schema, value):
    _check(api, {"$ref": schema}, value, schema)


def _check(api, schema, value, where):
    if "$ref" in schema:
        schema = document(api)["schemas"][schema["$ref"]]
    kind = schema["type"]
    if kind == "string" and "int64" in schema.get("format", ""):
        kind, value = "integer", int(value)
    if kind != "any" and not isinstance(value, _TYPES[kind]):
        raise Invalid(f"{where}: {value!r} is no {kind}")
    if value not in schema.get("enum", [value]):
        raise Invalid(f"{where}: {value!r} is none of {schema['enum']}")
    for text in (value if kind == "array" else [value]) if "pattern" in schema else ():
        if not re.fullmatch(schema["pattern"], str(text)):
            raise Invalid(f"{where}: {text!r} does not match {schema['pattern']}")
    for item in value if kind == "array" else ():
        _check(api, schema["items"], item, f"{where}[]")
    for name, item in value.items() if kind == "object" else ():
        if not (inner := schema.get("properties", {}).get(name) or schema.get("additionalProperties")):
            raise Invalid(f"{where} has no field {name!r}")
        _check(api, inner, item, f"{where}.{name}")


@functools.cache
def _routes(api):
    def methods(node):
        yield from node.get("methods", {}).values()
        for child in node.get("resources", {}).values():
            yield from methods(child)

    def pattern(method):
        template = "/" + document(api)["servicePath"] + method.get("flatPath", method["path"])
        return re.compile(re.sub(r"\{\+?(\w+)\}", r"(?P<\1>[^/]+)", template))

    # Longest first, so that `images/family/NAME` is not read as a method on an image called "family".
    found = sorted(methods(document(api)), key=lambda method: -len(re.sub(r"\{.*?\}", "", method.get("flatPath", ""))))
    return [(method, pattern(method)) for method in found]


def route(api, request):
    """The method's id and its path parameters."""
    for method, pattern in _routes(api):
        if method["httpMethod"] == request.method and (match := pattern.fullmatch(request.path)):
            break
    else:
        raise Invalid(f"{api} has no method {request.method} {request.path}")
    in_path = {name: unquote(value) for name, value in match.groupdict().items()}
    known = document(api)["parameters"] | method.get("parameters", {})
    for name, value in (request.query | {name: in_path[name] for name in in_path.keys() & known.keys()}).items():
        if name not in known:
            raise Invalid(f"{method['id']} has no parameter {name!r}")
        if known[name]["type"] == "string":
            _check(api, known[name], value, name)
    for name, parameter in known.items():
        if parameter.get("required") and parameter["location"] == "query" and name not in request.query:
            raise Invalid(f"{method['id']} needs the parameter {name!r}")
    if request.body:
        if "request" not in method:
            raise Invalid(f"{method['id']} takes no body")
        check_body(api, method["request"]["$ref"], request.json())
    return method["id"], in_path
