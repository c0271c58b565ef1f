"""Parses a query, selects candidate passages and ranks them. `scoring` defines the ranking."""
