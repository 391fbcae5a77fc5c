"""A chat that outlives its terminal. It runs in a keeper's pseudo-terminal, and a client relays the user's own."""
