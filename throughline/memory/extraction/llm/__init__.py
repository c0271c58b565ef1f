"""Extraction by a language model: one request, response schema and validator, whichever transport carries them."""
