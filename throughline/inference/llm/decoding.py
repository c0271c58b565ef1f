"""Decodes the JSON object in a language model's response."""

import json

import msgspec

from throughline.privacy.sanitize import sanitize_unicode


def decode_response[Response](text: str, schema: type[Response]) -> Response:
    """Convert the outermost JSON object in `text`, which may be fenced or surrounded by prose, to `schema`.

    Raises `msgspec.ValidationError` for wrong fields, and `ValueError`, its base class, for invalid JSON.
    """
    if "{" not in text:
        raise ValueError("it contains no JSON object")
    try:
        # Unlike msgspec's parser, Python's accepts an unpaired surrogate and a raw line break in a string.
        document = json.loads(text[text.find("{") : text.rfind("}") + 1], strict=False, object_hook=_sanitize_object)
    except json.JSONDecodeError as error:
        raise ValueError(f"its JSON is invalid or truncated ({error})") from None
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    return msgspec.convert(document, schema)


def _sanitize_object(fields: dict[str, object]) -> dict[str, object]:
    """Make strings storable, and treat a null field as absent."""
    return {sanitize_unicode(name): _sanitize_value(value) for name, value in fields.items() if value is not None}


def _sanitize_value(value: object) -> object:
    if isinstance(value, list):
        return list(map(_sanitize_value, value))
    return sanitize_unicode(value) if isinstance(value, str) else value
