"""Whether a call may go ahead: the rules, the mode and the user's answers."""
