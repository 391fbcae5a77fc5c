"""The files in which each agent keeps a folder's rules, and the paths that a rule is for."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pleat.extensions import front_matter
from pleat_tools.support.globs import matches
from pleat_tools.support.workspace import is_within

MAIN_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")  # The first that is there counts.
BESIDE_THE_MAIN = (".claude/rules/**/*.md", "CLAUDE.local.md")
# In a folder that has none of those, the first of these agents that has any counts.
OF_OTHER_AGENTS = (
    ("GEMINI.md",),
    (".cursorrules", ".cursor/rules/**/*.mdc"),
    (".github/copilot-instructions.md", ".github/instructions/**/*.instructions.md"),
)
_PATTERNS = (*MAIN_NAMES, *BESIDE_THE_MAIN, *itertools.chain(*OF_OTHER_AGENTS))
_FIRST_PARTS = {pattern.partition("/")[0] for pattern in _PATTERNS}
_SCOPE_KEYS = ("paths", "globs", "applyTo")


@dataclass(frozen=True)
class RulesFile:
    file: Path
    folder: Path  # Its patterns start here.
    patterns: tuple[str, ...] = ()  # With none, it is for the whole folder.

    def is_for(self, place: Path) -> bool:
        """Return whether these rules apply to a path.

        Claude Code's patterns are anchored at the folder. Cursor's and Copilot's fit at any depth.
        """
        if not is_within(place, self.folder):
            return False
        if not self.patterns:
            return True
        anchor = "/" if ".claude" in self.file.parts else ""
        name = f"{anchor}{place.relative_to(self.folder)}"
        return any(matches(name, anchor + each.removeprefix("./").lstrip("/")) for each in self.patterns)


def may_have_any(folder: Path) -> bool:
    """Return whether a folder may hold rules. It is quick, as this is asked at every step."""
    return any(os.access(f"{folder}/{name}", os.F_OK) for name in _FIRST_PARTS)


def find_files(globs: tuple[str, ...], folder: Path) -> Iterator[Path]:
    return (file for glob in globs for file in sorted(folder.glob(glob)) if file.is_file())


def read(file: Path, folder: Path) -> RulesFile:
    """Read which paths a rules file is for. Raise ValueError if it applies only when somebody names it."""
    fields, _ = front_matter.read(file)
    given: object = next((fields[key] for key in _SCOPE_KEYS if fields.get(key)), [])
    parts = given if isinstance(given, list) else _split_patterns(str(given))
    unquoted = [str(each).strip(" \"'") for each in parts]
    patterns = tuple(re.sub("/$", "/**", each) for each in unquoted if each)
    if front_matter.is_true(fields.get("alwaysApply")) or {"**", "**/*"} & set(patterns):
        return RulesFile(file, folder)
    if not patterns and file.name.endswith((".mdc", ".instructions.md")):
        raise ValueError("it applies only when it is named")
    return RulesFile(file, folder, patterns)


def _split_patterns(text: str) -> list[str]:
    """Return the patterns in a text such as "[*.py, *.md]" or "- *.py - *.md".

    A list whose patterns start with a bare star is no YAML, and so comes as text.
    """
    bare = text[1:-1] if re.fullmatch(r"\[[^\]]*\]", text) else text
    return bare[2:].split(" - ") if bare.startswith("- ") else re.findall(r"(?:\{[^}]*\}|[^,])+", bare)
