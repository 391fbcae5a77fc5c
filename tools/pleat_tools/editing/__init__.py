"""What the tools that write need: the checks of a write, replacing text, and the files of notes."""
