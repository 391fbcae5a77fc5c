"""Showing the work: each change with its cause and its evidence, and trials of other versions in a copy."""
