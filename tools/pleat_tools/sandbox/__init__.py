"""Confining commands, so that ordinary tools still work."""
