"""Pleat: a terminal coding agent whose context folds and never tears."""

__version__ = "0.1.0"
