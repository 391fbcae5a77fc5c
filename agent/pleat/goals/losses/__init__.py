"""Signs that the work on a goal has destroyed something of which git has no other copy. All of it blocks."""
