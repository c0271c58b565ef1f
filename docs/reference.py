"""Writes the command and configuration references from the code: `make reference`. A test keeps them current."""

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from throughline import config
from throughline.cli.app import build_cli
from throughline.cli.help import COMMAND_GROUPS, get_default

DOCS = Path(__file__).parent
_GENERATED = "<!-- Written by `make reference`. Change the code, not this page. -->"
_ENVIRONMENT = {
    "THROUGHLINE_HOME": "The workspace's directory, with `config.toml` and the database. Default: `~/.throughline`.",
    "THROUGHLINE_DATABASE_URL": "An [external Postgres](operations.md#the-database), in place of the private server.",
    "THROUGHLINE_CLIENT_DIRECTORY": "The project directory of an MCP client without roots. `setup` sets it for Cursor.",
    "THROUGHLINE_PG_BIN": "A directory of Postgres programs, for a machine that cannot download them.",
    "THROUGHLINE_CACHE": "Where Postgres and the embedder are downloaded to. Default: the user's cache directory.",
}


def render_commands_page() -> str:
    """Render the command reference as Markdown."""
    lines = ["# Commands", "", _GENERATED, "", "`--demo` before a command points it at the demo's workspace."]
    lines += ["That workspace neither reads your history nor serves agents, so `setup`, `mcp` and `hook` refuse it."]
    lines += ["Where `--json` is listed it prints JSON, and nothing else, on stdout."]
    for title, names in COMMAND_GROUPS.items():
        lines += ["", f"## {title}"]
        for name in names.split():
            lines += _render_command(name, build_cli().commands[name])
    return "\n".join([*lines, ""])


def _render_command(name: str, cli_command: Any) -> Iterator[str]:
    if subcommands := getattr(cli_command, "commands", None):
        for subname, subcommand in subcommands.items():
            yield from _render_command(f"{name} {subname}", subcommand)
        return
    parameters = cli_command.params
    usage = [name, *(_format_usage(parameter) for parameter in parameters)]
    yield from ("", f"### {name}", "", f"`{' '.join(usage)}`", "", inspect.cleandoc(cli_command.help))
    if documented := [parameter for parameter in parameters if parameter.help and parameter.opts != ["--json"]]:
        yield ""
        yield from (
            f"- `{_format_name(parameter)}`: {parameter.help}{_format_default(parameter)}" for parameter in documented
        )


def _is_option(parameter: Any) -> bool:
    return bool(parameter.opts[0].startswith("-"))


def _format_name(parameter: Any) -> str:
    if _is_option(parameter):
        return "/".join([*parameter.opts, *parameter.secondary_opts])
    return str(parameter.metavar or parameter.name.upper())


def _format_usage(parameter: Any) -> str:
    text = _format_name(parameter)
    if not _is_option(parameter) and parameter.metavar:  # it has its own brackets and ellipsis
        return text
    if _is_option(parameter) and not parameter.is_flag:
        text += " " + (parameter.metavar or parameter.opts[0][2:].upper())
    text += "…" if parameter.multiple or parameter.nargs == -1 else ""
    return text if parameter.required else f"[{text}]"


def _format_default(parameter: Any) -> str:
    return f" Default: {'yes' if default is True else default}." if (default := get_default(parameter)) else ""


def render_configuration_page() -> str:
    """Render the configuration reference as Markdown."""
    lines = ["# Configuration", "", _GENERATED, "", "Nothing needs configuring. Settings go in `config.toml` in the"]
    lines += ["workspace's directory; a running service follows changes, and a misspelt key is an error."]
    sections: dict[type, list[str]] = {}
    for name, section in _walk_sections("", config.Settings):
        sections.setdefault(section, []).append(f"`[{name}]`" if name else "Top level")
    for section, names in sections.items():
        lines += [
            "",
            f"## {', '.join(names)}",
            "",
            "| Key | Default | Meaning |",
            "|---|---|---|",
            *_render_setting_rows(section),
        ]
    lines += ["", "## Environment", "", "| Variable | Meaning |", "|---|---|"]
    lines += [f"| `{name}` | {meaning} |" for name, meaning in _ENVIRONMENT.items()]
    return "\n".join([*lines, "", "Each [tool's](tools.md) own variables say where its history is.", ""])


def _walk_sections(name: str, section: type) -> Iterator[tuple[str, type]]:
    yield name, section
    for field in msgspec.structs.fields(section):
        for member_type in getattr(field.type, "__args__", [field.type]):
            if isinstance(member_type, type) and issubclass(member_type, config.Section):
                yield from _walk_sections(f"{name}.{field.name}".lstrip("."), member_type)


def _render_setting_rows(section: type) -> Iterator[str]:
    """Yield a table row for each field of `section`, described by the comment above it."""
    source = inspect.getsource(section)
    for field in msgspec.structs.fields(section):
        if comment := re.search(rf"((?: +# .*\n)+) +{field.name}:", source):
            value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            default = "required" if field.required else f"`{json.dumps(value)}`".replace("`null`", "")
            yield f"| `{field.name}` | {default} | {' '.join(re.findall('# (.*)', comment[1]))} |"


PAGES = {"commands.md": render_commands_page, "configuration.md": render_configuration_page}

if __name__ == "__main__":
    for file_name, page in PAGES.items():
        (DOCS / file_name).write_text(page(), encoding="utf-8")
