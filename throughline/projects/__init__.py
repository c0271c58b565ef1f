"""Project identity, exclusion and scope."""
