"""What recorded sessions were really billed, and what the same steps would have cost with Pleat."""
