"""Work history derived from tool calls: fixes, working commands and blame."""
