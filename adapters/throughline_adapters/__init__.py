"""Readers of coding agents' histories. See `contract` for what an adapter is."""
