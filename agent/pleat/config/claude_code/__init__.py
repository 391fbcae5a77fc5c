"""What the user and the project have set up for Claude Code. Each part is taken up, or is named as left out."""
