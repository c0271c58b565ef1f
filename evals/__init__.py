"""Quality evaluations, speed benchmarks and the training of the local classifier."""
