"""Pleat's tools, one file each, and the workspace, shell and sandbox that they act through."""
