"""The loop, and the parts that it drives."""
