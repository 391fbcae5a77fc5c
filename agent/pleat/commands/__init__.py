"""What the user can ask of a session besides a turn: slash commands, `!` and edits of the context."""
