"""The parts of one step: a request to the model, and the tool calls that its reply makes."""
