"""Pleat: a terminal coding agent whose context folds and never tears.

The names below are its public API. Each is imported when it is first used, so that `pleat --version` stays quick.
"""

import importlib
from typing import Any

from pleat.version import VERSION as __version__

_HOMES = {
    "Session": "pleat.session",
    "Outcome": "pleat.loop",
    "Model": "pleat.models.model",
    "ScriptedModel": "pleat.models.scripted",
    "Question": "pleat.transcript.live",
    "Answer": "pleat.transcript.answers",
    "PleatError": "pleat.errors",
    "hookimpl": "pleat.extensions.plugin_hooks",
}
__all__ = ["__version__"]
__all__.extend(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pleat' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
