"""One file for each way of confining a command that a system offers."""
