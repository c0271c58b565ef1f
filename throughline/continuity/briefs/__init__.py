"""The brief that an agent receives at start, and the memories that it receives with a prompt."""
