"""Lists the names that users' programs depend on, one line for each, so that two versions can be compared."""

import typing

import msgspec

from throughline import config
from throughline.cli.app import build_cli
from throughline.mcp.schemas import list_tool_definitions
from throughline.web.app import create_app


def list_cli_names(group=None, prefix="throughline"):
    group = group or build_cli()
    yield prefix
    arguments = [parameter for parameter in group.params if not parameter.opts[0].startswith("-")]
    yield from (f"{prefix} <argument {index}>" for index in range(len(arguments)))
    for parameter in group.params:
        if parameter not in arguments:
            yield from (f"{prefix} {option}" for option in [*parameter.opts, *parameter.secondary_opts])
    for name, subcommand in getattr(group, "commands", {}).items():
        yield from list_cli_names(subcommand, f"{prefix} {name}")


def list_schema_paths(schema, prefix, components=None, ancestors=()):
    """Yield the dotted path of each property, and each enum value, of a JSON schema."""
    if reference := schema.get("$ref"):
        if reference not in ancestors:
            target = components[reference.rpartition("/")[2]]
            yield from list_schema_paths(target, prefix, components, (*ancestors, reference))
        return
    yield from (f"{prefix}={value}" for value in schema.get("enum", []))
    for name, child in schema.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from list_schema_paths(child, f"{prefix}.{name}", components, ancestors)
    for child in [*schema.get("anyOf", []), *filter(None, [schema.get("items")])]:
        yield from list_schema_paths(child, prefix, components, ancestors)


def list_api_names(workspace):
    document = create_app(workspace).openapi()
    components = document["components"]["schemas"]
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            name = operation["operationId"]
            yield f"{name}: {method.upper()} {path}"
            for parameter in operation.get("parameters", []):
                yield f"{name}: {parameter['in']} {parameter['name']}"
            payloads = {"request": operation.get("requestBody", {}), "response": operation["responses"].get("200", {})}
            for direction, payload in payloads.items():
                schema = payload.get("content", {}).get("application/json", {}).get("schema", {})
                yield from list_schema_paths(schema, f"{name}: {direction}", components)


def list_mcp_names():
    for tool in list_tool_definitions([], with_files=True):
        yield tool["name"]
        yield from list_schema_paths(tool["inputSchema"], tool["name"])


def list_configuration_keys(section=config.Settings, prefix=""):
    for field in msgspec.structs.fields(section):
        yield prefix + field.encode_name
        for member in typing.get_args(field.type) or [field.type]:
            if isinstance(member, type) and issubclass(member, config.Section):
                yield from list_configuration_keys(member, f"{prefix}{field.encode_name}.")
