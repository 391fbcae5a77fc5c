"""Worktrees that Pleat makes, so that sessions can work side by side, and merging their work."""
