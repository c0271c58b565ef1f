"""Reads the clients' own memory files and the projects' instruction files, and corrects a line on request."""
