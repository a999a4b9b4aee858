"""The OpenAPI spec, completed with what all routes share, and the page that is rendered from it."""

import json
from collections import defaultdict
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from ninja import NinjaAPI
from ninja.openapi.docs import DocsBase

from runs.api.base import api_root
from runs.protocol.strict_json import Json

FIRST_SECTIONS = ["Runs", "External runs", "Messages", "Requests"]

_TEXT = {"type": "string"}
_CAUSE = {"type": "object", "required": ["code", "message"], "properties": {"code": _TEXT, "message": _TEXT}}
_ERROR = {"type": "object", "required": ["error"], "properties": {"error": _CAUSE}}
_REFUSAL = {
    "description": "Refused. The message names the field and the cause.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}},
}
_KEY = {
    "in": "header",
    "name": "Idempotency-Key",
    "required": False,
    "schema": _TEXT,
    "description": "Sent again with the same key within 24 hours, the POST has no further effect.",
}


class DescribedAPI(NinjaAPI):
    def get_openapi_schema(self, **options: Any) -> Any:
        spec = super().get_openapi_schema(**options)
        spec["components"]["schemas"]["Error"] = _ERROR
        for operations in spec["paths"].values():
            for method, operation in operations.items():
                operation["responses"]["4XX"] = _REFUSAL
                if method == "post":
                    operation["parameters"] = [*operation["parameters"], _KEY]
        return spec


class ReferencePage(DocsBase):
    def render_page(self, request: HttpRequest, api: NinjaAPI, **kwargs: Any) -> HttpResponse:
        spec = api.get_openapi_schema()
        describer = _SchemaDescriber(spec["components"]["schemas"])
        sections: dict[str, list[Json]] = defaultdict(list, {name: [] for name in FIRST_SECTIONS})
        for path, operations in spec["paths"].items():
            for method, operation in operations.items():
                section = operation.get("tags", ["Other"])[0]
                sections[section].append(describer.route(method, path.removeprefix(api_root()), operation))
        return render(request, "api/reference.html", {"groups": dict(sections), "shapes": describer.shapes()})


class _SchemaDescriber:
    """Describes schemas for the template. A type is a list of `(text, the name of a shape to link to)`."""

    def __init__(self, schemas: Json) -> None:
        self.schemas = schemas
        self.mentioned: list[str] = []

    def route(self, method: str, path: str, operation: Json) -> Json:
        parameters = [
            self._field(each["name"], each["schema"] | each, each["required"])
            for each in operation["parameters"]
            if each["in"] == "query"
        ]
        body = _json_schema(operation.get("requestBody", {}))
        return {
            "id": operation["operationId"],
            "method": method.upper(),
            "path": path,
            "summary": operation["summary"],
            "description": operation.get("description", ""),
            "tables": [("Query", parameters), ("Body", self._fields(self._resolve(body)))],
            "replies": [
                (status, self._type(schema) if (schema := _json_schema(reply)) else [])
                for status, reply in sorted(operation["responses"].items(), key=lambda item: str(item[0]))
                if status != "4XX"
            ],
        }

    def shapes(self) -> list[Json]:
        # Describing one shape may mention others, which this loop then reaches too.
        found = [{"name": name, "fields": self._fields(self.schemas[name])} for name in self.mentioned]
        return sorted(found, key=lambda shape: shape["name"])

    def _resolve(self, schema: Json) -> Json:
        schema = schema.get("allOf", [schema])[0]
        return self.schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    def _fields(self, schema: Json, prefix: str = "") -> list[Json]:
        fields = []
        for name, each in schema.get("properties", {}).items():
            fields.append(self._field(prefix + name, each, name in schema.get("required", ())))
            fields += self._fields(each.get("items", {}), f"{prefix}{name}[].")
        return fields

    def _field(self, name: str, schema: Json, required: bool) -> Json:
        default = schema.get("default")
        return {
            "name": name,
            "required": required,
            "type": self._type(schema),
            "description": schema.get("description", ""),
            "default": "" if default in (None, "", [], {}) else json.dumps(default),
        }

    def _type(self, schema: Json) -> list[tuple[str, str]]:
        target = self._resolve(schema)
        if "enum" in target or "const" in target:
            return [(" | ".join(json.dumps(each) for each in target.get("enum", [target.get("const")])), "")]
        if target.get("properties", {}).keys() == {"items", "next"}:
            return [("page of ", ""), *self._type(target["properties"]["items"]["items"])]
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            if name not in self.mentioned:
                self.mentioned.append(name)
            return [(name, name)]
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return [part for option in options for part in [(" | ", ""), *self._type(option)]][1:]
        if "items" in schema:
            return [("list of ", ""), *self._type(schema["items"])]
        kind = schema.get("format") or schema.get("type", "any")
        return [(kind if isinstance(kind, str) else " | ".join(kind), "")]


def _json_schema(holder: Json) -> Json:
    return holder.get("content", {}).get("application/json", {}).get("schema", {})
