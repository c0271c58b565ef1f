"""Read-only views of messages and memories, computed on request, so scoping and erasure need no extra handling."""
