"""The command line. Commands import heavy modules inside their function, to keep start-up fast."""
