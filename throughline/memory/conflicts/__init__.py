"""Detects, lists and resolves conflicts between memories."""
