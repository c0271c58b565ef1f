"""Secret redaction, text sanitization, and the markers of Throughline's own prompts and output."""
