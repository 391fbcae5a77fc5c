"""Getting back what has left the context, by #id or by search."""
