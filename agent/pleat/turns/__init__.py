"""An agent and its turns: all that follows from one message of the user's."""
