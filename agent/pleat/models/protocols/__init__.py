"""One module for each wire protocol, and what they have in common."""
