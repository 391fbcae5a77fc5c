"""Skills in the Agent Skills format."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    folder: Path
    for_model: bool = True  # Otherwise only the user can call it up.
    for_user: bool = True
    argument_names: tuple[str, ...] = ()

    @property
    def text(self) -> str:
        return f"Skill {self.name}. Its files are in {self.folder}.\n\n{self.body}"
