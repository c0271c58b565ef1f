"""Runs and reports pending background work: embedding, extraction, reflection and titles."""
