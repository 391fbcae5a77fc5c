"""Knowing secrets, and masking them. The journal is the one door at which that is done."""
