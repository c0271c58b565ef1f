"""Splits messages into passages, and maintains their terms and embeddings."""
