"""Markdown files with a head of YAML, read as leniently as people write them."""

import re
from pathlib import Path
from typing import Any

from pleat_tools.support import files

_HEAD = re.compile(r"\s*---[ \t]*\n(.*?)\n?^---[ \t]*(?:\n|\Z)(.*)", re.S | re.M)
_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n[ \t]+.*)*)", re.M)


def read(file: Path) -> tuple[dict[str, Any], str]:
    """Return the fields of a file's front matter, which may be none, and its body."""
    import yaml  # Only those who have such files pay for the import.

    text = files.load_text(file)
    if not (parts := _HEAD.fullmatch(text)):
        return {}, text.strip()
    # Each field is read alone, and one that is not YAML, such as `description: Use for: tags`, is taken as text.
    fields: dict[str, Any] = {}
    for field_ in _FIELD.finditer(re.sub(r"(?m)^(?=- |$)", " ", parts[1])):
        try:
            fields[field_[1]] = yaml.load(field_[0], yaml.BaseLoader)[field_[1]]
        except (yaml.YAMLError, TypeError, KeyError):
            fields[field_[1]] = " ".join(field_[2].split())
    return fields, parts[2].strip()


def as_text(value: Any) -> str:
    """Return a field as text. `argument-hint: [issue]` is a list to YAML, so a list gets its brackets back."""
    return " ".join(f"[{each}]" for each in value) if isinstance(value, list) else str(value or "")


def as_names(value: Any) -> tuple[str, ...]:
    """Return the names in a list or a text: "Read, Bash(git *)" gives ("Read", "Bash")."""
    names = value
    if not isinstance(value, list):
        without_brackets = re.sub(r"\(.*?\)", "", str(value or ""))
        names = without_brackets.replace(",", " ").split()
    return tuple(str(name).partition("(")[0] for name in names)


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "yes", "on")
