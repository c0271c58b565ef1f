"""Reads the libraries and services declared in a checkout's manifest files."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from throughline.continuity.codebase.files import read_bytes
from throughline.insights.mentions import NamedEntity, normalize_entity_name

_MAX_MANIFEST_BYTES = 1 << 20
_MAX_DIRECTORY_COUNT = 30
_VENDORED_DIRECTORIES = ("node_modules", "vendor")
_REQUIREMENT = re.compile(r"^\s*([A-Za-z][\w.-]*)\s*(?:[\[<>=!~;@#]|$)", re.M)
_GO_MODULE = re.compile(r"^(?:require)?\s+\S+?/([\w.-]+?)(?:/v\d+)? v\d\S*\s*$", re.M)
_GEM = re.compile(r"""^\s*gem ["']([\w-]+)""", re.M)
_SERVICES_BLOCK = re.compile(r"^services:.*\n((?:[ \t#].*\n|\n)*)", re.M)
_FIRST_KEY = re.compile(r"^( +)[\w.-]+:", re.M)


def read_declared_entities(root: Path) -> dict[str, NamedEntity]:
    """Read the entities declared in `root` and its direct subdirectories, by key. Unreadable manifests are skipped."""
    declared: dict[str, NamedEntity] = {}
    for path in _find_manifests(root):
        kind, parse = _PARSERS[path.name]
        with suppress(OSError, ValueError, RecursionError):
            text = (read_bytes(path, _MAX_MANIFEST_BYTES) or b"").decode("utf-8-sig", "replace").replace("\r\n", "\n")
            declared |= {
                normalize_entity_name(name): NamedEntity(normalize_entity_name(name), name, kind)
                for name in parse(text)
            }
    return declared


def parse_dependency_names(file_name: str, text: str) -> list[str]:
    """Return the libraries and services that `text` declares, if `file_name` is in `MANIFEST_NAMES`."""
    return list(_PARSERS[file_name][1](text)) if file_name in _PARSERS else []


def _find_manifests(root: Path) -> Iterator[Path]:
    children = [
        child for child in _list_directory(root) if child.name[0] != "." and child.name not in _VENDORED_DIRECTORIES
    ]
    for directory in [
        root,
        *[child for child in children if child.is_dir() and not child.is_symlink()][:_MAX_DIRECTORY_COUNT],
    ]:
        yield from (path for path in _list_directory(directory) if path.name in _PARSERS)


def _list_directory(directory: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(directory.iterdir())
    return []


def _find_dependencies(value: Any, in_dependency_section: bool = False) -> Iterator[str]:
    """Yield the names listed under keys such as `devDependencies`, at any depth."""
    if isinstance(value, list) and in_dependency_section:
        yield from _REQUIREMENT.findall("\n".join(item for item in value if isinstance(item, str)))
    elif isinstance(value, dict):
        for key, child_value in value.items():
            if in_dependency_section and not isinstance(child_value, list):
                yield key
            else:
                yield from _find_dependencies(
                    child_value, in_dependency_section or "dependenc" in key.lower() or key.startswith("require")
                )


def _parse_compose_services(text: str) -> list[str]:
    block = _SERVICES_BLOCK.search(text + "\n")
    first_key = block and _FIRST_KEY.search(block[1])
    return re.findall(rf"^{first_key[1]}([\w.-]+):", block[1], re.M) if block and first_key else []


_PARSERS: dict[str, tuple[str, Callable[[str], Iterable[str]]]] = {
    **dict.fromkeys(("package.json", "composer.json"), ("library", lambda text: _find_dependencies(json.loads(text)))),
    **dict.fromkeys(
        ("pyproject.toml", "Cargo.toml"), ("library", lambda text: _find_dependencies(tomllib.loads(text)))
    ),
    **dict.fromkeys(("requirements.txt", "requirements-dev.txt"), ("library", _REQUIREMENT.findall)),
    "go.mod": ("library", _GO_MODULE.findall),
    "Gemfile": ("library", _GEM.findall),
    **dict.fromkeys(
        ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"),
        ("service", _parse_compose_services),
    ),
}
MANIFEST_NAMES = frozenset(_PARSERS)
