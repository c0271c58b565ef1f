"""Saves, reconstructs and resumes the state of unfinished work."""
