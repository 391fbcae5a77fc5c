"""What the loop drives: the model session, the tools, the prompt, subagents and MCP servers."""
