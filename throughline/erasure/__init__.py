"""Removes stored text: `forget`, and re-redaction under newer rules."""
