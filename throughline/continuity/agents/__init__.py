"""Agent sessions and their context windows, and the log of what was injected into them."""
