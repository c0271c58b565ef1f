"""Throughline's access tokens. Their prefix lets redaction detect one in a transcript."""

import secrets


def generate_token() -> str:
    """Generate a token with 256 random bits."""
    return "tlk_" + secrets.token_urlsafe(32)
