"""Confining commands, with one file for each way that a system offers."""
