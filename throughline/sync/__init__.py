"""Synchronisation between client machines and a team server."""
