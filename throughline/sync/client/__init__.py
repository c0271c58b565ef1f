"""Pushes local history to a server, and queries the server for local agents."""
