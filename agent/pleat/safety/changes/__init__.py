"""What each call changed, and who changed it."""
