"""The Model Context Protocol: other programs' tools, resources and prompts."""
