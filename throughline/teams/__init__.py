"""Teams, project grants, roles and conversation sharing."""
