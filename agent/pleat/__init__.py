"""Pleat: a terminal coding agent whose context folds and never tears."""
