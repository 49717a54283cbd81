"""JSON Schemas of the spec and the workspace file, for editors."""

from typing import Any

from trainctl.spec.fields import Section


def json_schema(model: type[Section]) -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
