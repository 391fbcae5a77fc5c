"""Failures that reach the user as a message, never as a traceback."""


class PleatError(Exception):
    exit_status = 1


class UsageError(PleatError):
    """Bad usage or bad settings."""

    exit_status = 2


class TranscriptError(PleatError):
    """The transcript cannot be read or written. Nothing may go on unrecorded."""
