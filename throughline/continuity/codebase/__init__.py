"""Reads and searches a project's checkout on behalf of an agent."""
