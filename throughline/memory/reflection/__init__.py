"""Compares memories in pairs, and derives their statuses from the results."""
