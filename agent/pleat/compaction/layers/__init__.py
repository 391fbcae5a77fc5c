"""What changes the context: the three layers, the hard stop, and leaving out repeats."""
