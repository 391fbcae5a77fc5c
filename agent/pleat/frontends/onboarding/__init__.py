"""Getting a model to talk to: the first run's search, the local model, and the doctor."""
