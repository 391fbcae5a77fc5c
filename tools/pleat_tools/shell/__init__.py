"""Running shell commands, and reading their syntax and their output."""
