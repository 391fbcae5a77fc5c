"""Taking changes back: what that would do, which of it the user wants, and doing it."""
