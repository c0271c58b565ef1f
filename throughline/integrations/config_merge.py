"""Merges Throughline's entries into a configuration file's text, preserving all other content."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from throughline.integrations.config_formats import ConfigFormat, KeyPath

ENTRY_NAME = "throughline"
_HOOK_COMMAND = re.compile(rf"""{ENTRY_NAME}['"]? hook \w+ --tool [\w-]+$""")


@dataclass(frozen=True)
class ConfigEntry:
    """A value to install at the path `keys`."""

    keys: tuple[str, ...]
    value: dict[str, Any]
    # If true, `keys` refers to a list and `value` is one of its items.
    in_list: bool = False


class UnsafeEditError(Exception):
    """The file cannot be edited safely; the message gives the reason."""


def merge_entries(
    text: str, config_format: ConfigFormat, entries: Sequence[ConfigEntry], empty_texts: dict[str, str]
) -> str:
    """Return `text` with exactly `entries` as its Throughline entries. Raises UnsafeEditError.

    `empty_texts` records the source text of containers that were empty, so that uninstall restores it.
    """
    try:
        original = data = config_format.parse(text)
    except (ValueError, RecursionError) as error:
        raise UnsafeEditError(f"it has a syntax error ({error})") from None
    try:
        while stale := _find_stale_path(data, entries):
            text, before = _remove_item(text, config_format, data, stale, empty_texts), text
            if text == before:
                raise ValueError
            data = config_format.parse(text)
        for entry in entries:
            if not _find_entry_path(data, entry):
                text = _add_entry(text, config_format, data, entry, empty_texts)
                data = config_format.parse(text)
        if _strip_managed_items(data) == _strip_managed_items(original) and all(
            _find_entry_path(data, entry) for entry in entries
        ):
            return text
    except ValueError, KeyError, RecursionError:
        pass
    raise UnsafeEditError("it is laid out in a way that cannot be edited safely")


def has_throughline_entries(data: Any) -> bool:
    """Return whether the parsed configuration contains any Throughline entry."""
    return any(_find_managed_paths(data))


def _find_managed_paths(value: Any, keys: KeyPath = ()) -> Iterator[KeyPath]:
    if _is_managed(value, keys):
        yield keys
    # Per-project servers, nested deeper in Claude Code's file, were added by the user.
    elif isinstance(value, dict | list) and (not keys or keys[0] == "hooks" or len(keys) < 2):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find_managed_paths(item, (*keys, key))


def _is_managed(value: Any, keys: KeyPath) -> bool:
    if not isinstance(value, dict) or not keys:
        return False
    if keys[0] == "hooks":
        return bool(_HOOK_COMMAND.search(str(value.get("command") or value.get("bash"))))
    arguments = value.get("args") or value.get("command")
    return keys[1:] == (ENTRY_NAME,) and isinstance(arguments, list) and arguments[-3:-1] == ["mcp", "--tool"]


def _find_stale_path(data: Any, entries: Sequence[ConfigEntry]) -> KeyPath | None:
    expected = [path for entry in entries if (path := _find_entry_path(data, entry))]
    return next(
        (item for item in _find_managed_paths(data) if not any(item[: len(prefix)] == prefix for prefix in expected)),
        None,
    )


def _find_entry_path(data: Any, entry: ConfigEntry) -> KeyPath | None:
    actual = _get_nested(data, entry.keys)
    if not entry.in_list:
        return entry.keys if _is_superset(actual, entry.value) else None
    items = actual if isinstance(actual, list) else []
    paths: list[KeyPath] = [(*entry.keys, index) for index, item in enumerate(items) if _is_superset(item, entry.value)]
    return paths[0] if paths else None


def _is_superset(actual: Any, expected: Any) -> bool:
    """Return whether `actual` contains `expected`. Extra keys, such as approvals, are allowed."""
    if isinstance(expected, dict):
        return isinstance(actual, dict) and all(_is_superset(actual.get(key), value) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list) and isinstance(expected[0], dict):
        return any(_is_superset(item, expected[0]) for item in actual)
    return bool(actual == expected)


def _add_entry(
    text: str, config_format: ConfigFormat, data: Any, entry: ConfigEntry, empty_texts: dict[str, str]
) -> str:
    depth = 0
    while (
        depth < len(entry.keys)
        and isinstance(parent := _get_nested(data, entry.keys[:depth]), dict)
        and entry.keys[depth] in parent
    ):
        depth += 1
    container, missing = entry.keys[:depth], entry.keys[depth:]
    if not missing and not entry.in_list:
        raise UnsafeEditError(f"it has an entry of your own named {ENTRY_NAME}")
    addition: Any = [entry.value] if entry.in_list else entry.value
    for key in reversed(missing):
        addition = {key: addition}
    if not _get_nested(data, container):
        empty_texts[json.dumps(container)] = config_format.get_empty_text(text, container)
    elif type(_get_nested(data, container)) is not type(addition):
        raise ValueError
    return config_format.add_item(text, container, addition)


def _remove_item(text: str, config_format: ConfigFormat, data: Any, item: KeyPath, empty_texts: dict[str, str]) -> str:
    """Remove `item` and any containers that exist only to hold it."""
    while _is_only_item(data, item):
        if (empty_text := empty_texts.get(json.dumps(item[:-1]))) is not None:
            return config_format.restore_empty(text, item, empty_text)
        if len(item) == 1:
            break
        item = item[:-1]
    return config_format.remove_item(text, item)


def _is_only_item(data: Any, item: KeyPath) -> bool:
    container = _get_nested(data, item[:-1])
    return len(container.keys() - {"matcher"} if isinstance(container, dict) else container) == 1


def _strip_managed_items(data: Any) -> Any:
    """Return a copy of `data` without Throughline entries or empty containers."""
    data = copy.deepcopy(data)
    for item in reversed(list(_find_managed_paths(data))):
        del _get_nested(data, item[:-1])[item[-1]]
    return _prune_empty(data)


def _prune_empty(value: Any) -> Any:
    if isinstance(value, list):
        return [pruned for item in value if (pruned := _prune_empty(item)) is not None] or None
    if isinstance(value, dict):
        pruned = {key: child for key, item in value.items() if (child := _prune_empty(item)) is not None}
        return pruned if pruned.keys() - {"matcher"} else None
    return value


def _get_nested(data: Any, keys: KeyPath) -> Any:
    def get_child(value: Any, key: str | int) -> Any:
        if isinstance(value, list) and isinstance(key, int):
            return value[key]
        return value.get(key) if isinstance(value, dict) else None

    return reduce(get_child, keys, data)
