"""`pleat acp`: the Agent Client Protocol, by which editors such as Zed drive Pleat."""
