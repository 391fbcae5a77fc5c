"""What the tools are made of: files, the shell, the workspace and text."""
