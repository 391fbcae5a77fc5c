"""Seeing the system calls by which a command changes files, through seccomp user notification."""
