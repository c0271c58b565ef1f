"""The local model that classifies sentences and pairs of memories."""
