"""One request to the model: its prompt, its streaming, and the cache between requests."""
