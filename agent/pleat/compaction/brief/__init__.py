"""The brief: the message that a compaction leaves in place of the conversation."""
