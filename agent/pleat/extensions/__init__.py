"""What a user or a project adds to Pleat: rules files, skills, commands and named subagents."""
