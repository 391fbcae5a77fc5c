"""Files that are no text, as the model can take them."""
