"""Trying a back end on this machine, before it is trusted."""
