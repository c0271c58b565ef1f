"""Local and remote text embedders."""
