"""What happened in git: refs, the index and commits."""
