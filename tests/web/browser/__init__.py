"""The dashboard in a real browser. This is a package so that its modules share one browser."""
