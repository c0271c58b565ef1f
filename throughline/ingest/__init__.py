"""Discovers sources, reads them through adapters, and stores their messages."""
