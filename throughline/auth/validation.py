"""Validates member, team, role and template names. They are IDs in the audit log, so free text is not allowed."""

import re

from throughline.errors import InvalidInputError

_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9._-]{0,39}")


def validate_name(name: str, entity_type: str) -> str:
    """Return `name` stripped and lowercased. Raise InvalidInputError unless it matches `_NAME_PATTERN`."""
    name = name.strip().lower()
    if not _NAME_PATTERN.fullmatch(name):
        raise InvalidInputError(
            f"The name of a {entity_type} must have 1 to 40 letters, digits, dots, dashes or underscores."
        )
    return name
