"""Loads the installed adapters, both built-in and third-party."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

from throughline_adapters.contract import Adapter


@cache
def _load_entry_points() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="throughline.adapters")}


def list_tools() -> list[str]:
    """Return the tool name of every installed adapter."""
    return list(_load_entry_points())


@cache
def adapter(tool: str) -> Adapter:
    """Return the adapter for `tool`, instantiating it on first use."""
    instance: Adapter = _load_entry_points()[tool].load()()
    return instance
