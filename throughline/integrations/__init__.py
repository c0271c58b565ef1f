"""Installs Throughline into agents' settings and the login service manager, and uninstalls it."""
