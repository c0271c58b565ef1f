"""Finds the abandoned branches of a log in which every entry names its parent and the last entry is the leaf."""

from collections.abc import Mapping


def find_abandoned_ids(parent_ids: Mapping[str, str | None]) -> set[str]:
    """Return the keys of `parent_ids`, which is in log order, that are neither the last key nor its ancestors.

    A parent of None marks a root. An unknown parent, as after a damaged line, resolves to the preceding entry.
    """
    abandoned_ids: set[str] = set()
    ancestor_id: str | None = ""
    for entry_id, parent_id in reversed(list(parent_ids.items())):
        if entry_id == ancestor_id or (ancestor_id is not None and ancestor_id not in parent_ids):
            ancestor_id = parent_id
        else:
            abandoned_ids.add(entry_id)
    return abandoned_ids
