"""Working until a check passes."""
