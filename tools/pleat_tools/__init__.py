"""Pleat's tools, one file each. `tool.py` says what a tool is."""
