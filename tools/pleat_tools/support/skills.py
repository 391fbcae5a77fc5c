"""Skills in the Agent Skills format."""

import re
from dataclasses import dataclass
from pathlib import Path

from pleat_tools.support import files
from pleat_tools.support.text import one_line


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path

    @property
    def text(self) -> str:
        return f"Skill {self.name}. Its files are in {self.folder}.\n\n{self.body}"


def read_skill(file: Path) -> Skill:
    """Raises ValueError, with the cause, for a file that is no skill."""
    import yaml  # only those who have skills pay for the import

    parts = re.fullmatch(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n(.*))?", files.load_text(file), re.S)
    if not parts:
        raise ValueError("it does not start with front matter between two --- lines")
    try:
        front = yaml.safe_load(parts[1])
    except yaml.YAMLError as error:
        raise ValueError(f"its front matter is not YAML: {one_line(str(error), 160)}") from error
    if not isinstance(front, dict) or not front.get("description"):
        raise ValueError("its front matter has no description")
    name = one_line(str(front.get("name") or file.parent.name), 64)
    return Skill(name, one_line(str(front["description"]), 1024), (parts[2] or "").strip(), file.parent.resolve())
