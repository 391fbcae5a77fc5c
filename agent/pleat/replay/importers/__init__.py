"""Reading other agents' session files as Pleat's events."""
