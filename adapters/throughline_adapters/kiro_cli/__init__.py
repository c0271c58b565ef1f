"""Reads the three stores of Kiro CLI, one for each version of its agent engine."""
