"""The checks that `doctor`, `status` and the Health page share, and the state of the workspace and its setup."""
