"""What makes it safe to walk away: permissions before a change, and snapshots to take it back."""
