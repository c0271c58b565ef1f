"""The adapter for Mistral Vibe."""
