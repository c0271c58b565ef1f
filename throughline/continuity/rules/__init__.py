"""Pinned rules, and the instruction files that they are written to and checked against."""
