"""Handles agents' hook events. The entry point imports only the standard library."""
