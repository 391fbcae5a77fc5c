"""Keeping the agent from pushing a secret. No undo could take that back, so no rule or option allows it."""
