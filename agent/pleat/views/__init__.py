"""A session as people see it, with no terminal in it."""
