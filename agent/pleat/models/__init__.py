"""Talking to models: one file a wire protocol, and one client for them all."""
