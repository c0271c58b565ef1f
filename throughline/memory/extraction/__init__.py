"""Extracts memories from conversations."""
