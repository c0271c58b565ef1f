"""What carries work from one agent session to the next: briefs, handoffs, tasks, rules and file reads."""
