"""Memories: storage, lifecycle, recall and audit."""
