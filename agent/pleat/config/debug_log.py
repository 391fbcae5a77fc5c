"""The debug log: tracebacks and libraries' warnings, which must never land on the screen."""

import contextlib
import logging
import logging.handlers
from collections.abc import Callable, Iterator
from pathlib import Path

from pleat.config import paths

LARGEST = 2 << 20  # bytes; then the log starts afresh, and one older file is kept
_LOGGERS = ("pleat", "mcp", "dotenv")


def get_path() -> Path:
    return paths.get_cache_folder() / "debug.log"


class _MaskingFormatter(logging.Formatter):
    def __init__(self, mask: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s %(process)d %(name)s %(message)s")
        self._mask = mask

    def format(self, record: logging.LogRecord) -> str:
        return self._mask(super().format(record))


@contextlib.contextmanager
def keep_log(mask: Callable[[str], str]) -> Iterator[None]:
    """Write the log while a session is open, with that session's secrets masked."""
    get_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    handler = logging.handlers.RotatingFileHandler(
        get_path(), maxBytes=LARGEST, backupCount=1, encoding="utf-8", errors="replace", delay=True
    )
    handler.setFormatter(_MaskingFormatter(mask))
    for name in _LOGGERS:
        logging.getLogger(name).addHandler(handler)
    try:
        yield
    finally:
        for name in _LOGGERS:
            logging.getLogger(name).removeHandler(handler)
        handler.close()
