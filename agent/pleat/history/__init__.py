"""The record of what changed in a workspace and who changed it, and all that reads it: undo and the review."""
