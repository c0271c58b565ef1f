"""Text utilities with no database access: tokenizing, sentences, provenance, dates and formatting."""
