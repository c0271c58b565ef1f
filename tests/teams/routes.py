"""Discovers every route, page and MCP tool, and generates requests for them from known parameter values."""

import json
import re
from copy import copy
from dataclasses import dataclass
from functools import cache
from itertools import islice, product
from urllib.parse import quote

from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute, iter_route_contexts

from throughline.mcp.schemas import FILE_TOOLS, TOOLS

_MAX_LIST_LENGTH = 60


@dataclass(frozen=True)
class Attempt:
    route: str
    method: str
    url: str
    options: dict

    def send(self, client):
        return client.request(self.method, self.url, **self.options)


@cache
def build_openapi(app):
    """Return the OpenAPI document of all routes, including the pages that the published one omits."""
    routes = [copy(item.original_route) for item in iter_route_contexts(app.routes)]
    for route in routes:
        route.include_in_schema = True
    return get_openapi(title="All", version="1", routes=[route for route in routes if isinstance(route, APIRoute)])


def generate_http_attempts(app, known_values):
    """Yield requests for every route. `known_values` has values by parameter name, and IDs by type under "ids"."""
    document = build_openapi(app)
    for method, path, fields in _iterate_operations(document):
        for arguments in _generate_arguments(fields, path, known_values, document):
            yield _build_attempt(method, path, fields, arguments)


def generate_edge_case_attempts(app, known_values, text):
    """Yield (field name, request) for each string field of each route. The request is valid but for `text` there."""
    document = build_openapi(app)
    for method, path, fields in _iterate_operations(document):
        valid_arguments = next(_generate_arguments(fields, path, known_values, document))
        for key, (schema, _) in fields.items():
            schema = _resolve_schema(schema, document)
            is_list = schema.get("type") == "array"
            if (schema.get("items", {}) if is_list else schema).get("type") == "string" and "enum" not in schema:
                value = text if key[0] == "json" else text.encode(errors="replace").decode()
                arguments = valid_arguments | {key: [value] if is_list else value}
                yield key[1], _build_attempt(method, path, fields, arguments)


def generate_mcp_attempts(known_values):
    """Yield (tool, arguments) pairs for every MCP tool."""
    for tool in [*TOOLS, *FILE_TOOLS]:
        schema = tool.build_input_schema()
        fields = {("json", name): (item, name in schema["required"]) for name, item in schema["properties"].items()}
        for arguments in _generate_arguments(fields, tool.name, known_values, schema):
            yield tool, {name: value for (_, name), value in arguments.items()}


def _iterate_operations(document):
    """Yield (method, path, fields), where `fields` maps (location, name) to (schema, is_required)."""
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            fields = {
                (parameter["in"], parameter["name"]): (parameter["schema"], parameter.get("required"))
                for parameter in operation.get("parameters", ())
            }
            for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
                body = _resolve_schema(content.get("schema", {}), document)
                for name, schema in body.get("properties", {}).items():
                    location = "json" if media_type.endswith("json") else "data"
                    fields[location, name] = schema, name in body.get("required", ())
            yield method.upper(), path, fields


def _build_attempt(method, path, fields, arguments):
    by_location = {location: {} for location, _ in fields}
    for (location, name), value in arguments.items():
        by_location[location][name] = value
    url = path.format_map({name: quote(str(value), "") for name, value in by_location.get("path", {}).items()})
    options = {"params": by_location.get("query"), "data": by_location.get("data")}
    if "json" in by_location:
        options |= {"content": json.dumps(by_location["json"]), "headers": {"content-type": "application/json"}}
    return Attempt(f"{method} {path}", method, url, options)


def _generate_arguments(fields, route, known_values, document):
    """Every combination of the required fields: alone, and with each value of each optional field."""
    values = {key: _list_values(key[1], *field, route, known_values, document) for key, field in fields.items()}
    required = [key for key, (_, is_required) in fields.items() if is_required]
    extras = [{key: value} for key in fields if key not in required for value in values[key]]
    for combination in product(*(values[key] for key in required)):
        for extra in [{}, *extras]:
            yield dict(zip(required, combination, strict=True)) | extra


def _list_values(name, schema, is_required, route, known_values, document):
    if is_required and {"type": "null"} in schema.get("anyOf", ()):
        return [*_list_values(name, schema["anyOf"][0], True, route, known_values, document), None]
    schema, ids = _resolve_schema(schema, document), known_values["ids"]
    if schema.get("type") == "array":
        items = _resolve_schema(schema.get("items") or {}, document)
        values = _list_values(name, items, is_required or "properties" in items, route, known_values, document)
        return [values] if items.get("type") != "string" else [[item] for item in values]
    if "enum" in schema:
        return [item for item in schema["enum"] if item != schema.get("default")]
    if schema.get("type") == "boolean":
        return [not schema.get("default")]
    if schema.get("type") == "object" and is_required:
        nested = {("", key): (schema["properties"][key], True) for key in schema.get("required", ())}
        objects = islice(_generate_arguments(nested, route, known_values, document), _MAX_LIST_LENGTH)
        return [{key: value for (_, key), value in item.items()} for item in objects]
    if schema.get("type") != "string":
        return [1] if is_required and schema.get("type") in ("integer", "number") else []
    if schema.get("format") == "date-time":
        return ["2026-04-01T00:00:00Z"]
    if name in known_values:
        return known_values[name]
    if (kind := re.sub(r"(_id)?s?$", "", name)) in ids:
        return ids[kind]
    if name in ("id", "ids", "reference", "source", "by"):
        route_ids = [item for kind, kind_ids in ids.items() if kind[:5] in route for item in kind_ids]
        return route_ids or [item for kind_ids in ids.values() for item in kind_ids]
    return known_values["q"] if is_required else []


def _resolve_schema(schema, document):
    schema = schema | schema.get("anyOf", [{}])[0]
    return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
