"""Goals: working on until a check passes."""
