"""Lists, reads, exports and resumes stored conversations."""
