"""A package's manifest holds both a check's settings and the code's dependencies. Only the settings are the check's."""

import json
import re

# These keys of a package.json say what the code needs, and where it is.
_KEY_OF_THE_CODE = re.compile(
    r"(?i).*dependencies.*|overrides|resolutions|name|version|type|main|module|browser|bin|exports|imports|types|files"
)
_DEPENDENCY_TABLE = re.compile(rb"\[+([^\]\n]*dependenc[^\]\n]*|project|tool\.uv(\.[^\]\n]*)?)\]")
_TABLE_START = re.compile(rb"(?m)^(?=[ \t]*\[[^\n,]*\][ \t]*(?:#.*)?\r?$)")


def restore_settings(name: str, old: bytes, new: bytes) -> bytes | None:
    """Return a manifest with its old settings and its new dependencies, or None for any other file.

    If only the dependencies have changed, that is `new` itself.
    """
    if name == "package.json":
        return _restore_in_json(old, new)
    return _restore_in_toml(old, new) if name in ("pyproject.toml", "Cargo.toml") else None


def _restore_in_json(old: bytes, new: bytes) -> bytes | None:
    try:
        before, after = dict(json.loads(old)), dict(json.loads(new))
    except (ValueError, TypeError):
        return None
    restored = {key: value for key, value in before.items() if not _KEY_OF_THE_CODE.fullmatch(key)}
    restored |= {key: value for key, value in after.items() if _KEY_OF_THE_CODE.fullmatch(key)}
    return new if restored == after else json.dumps(restored, indent=2).encode()


def _restore_in_toml(old: bytes, new: bytes) -> bytes:
    old_settings, _ = _split_tables(old)
    new_settings, new_dependencies = _split_tables(new)
    return new if old_settings == new_settings else b"\n\n".join([*old_settings, *new_dependencies]) + b"\n"


def _split_tables(text: bytes) -> tuple[list[bytes], list[bytes]]:
    """Return a TOML file's tables of settings, and those of dependencies."""
    tables = [table.strip() for table in _TABLE_START.split(text) if table.strip()]
    settings = [table for table in tables if not _DEPENDENCY_TABLE.match(table)]
    return settings, [table for table in tables if _DEPENDENCY_TABLE.match(table)]
