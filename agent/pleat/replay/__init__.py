"""Working with recorded sessions, Pleat's own or another agent's. No tool runs and no model is called."""
