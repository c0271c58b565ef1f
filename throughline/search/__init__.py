"""Search over conversations: `indexing` writes the index and `retrieval` ranks against it."""
