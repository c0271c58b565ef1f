"""Flags memories that name a path, symbol, script or dependency that has since been removed from the repository."""
