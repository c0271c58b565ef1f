"""The task inbox between agents."""
