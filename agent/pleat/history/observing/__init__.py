"""Observing what a sandboxed command writes, and saving each file before the write goes ahead."""
