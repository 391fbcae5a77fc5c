"""Views of the transcript: what the model is sent, what that costs, and what people read."""
