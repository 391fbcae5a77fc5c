"""The record of a session: its events, the file that holds them, and finding such files."""
