"""Keeping every version of the workspace's files, so that a change can be taken back."""
