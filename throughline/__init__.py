"""One memory for all your coding agents."""
