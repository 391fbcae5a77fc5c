"""The ways to use a session. Each draws its events and passes on input."""
