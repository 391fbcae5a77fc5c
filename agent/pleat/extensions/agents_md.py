"""AGENTS.md and CLAUDE.md: which ones count, and what they hold once their @imports are read."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from pleat.config import paths
from pleat.errors import UsageError
from pleat_tools.support import files
from pleat_tools.support.values import ToolError
from pleat_tools.support.workspace import Workspace, repository_root, within

SIZE_LIMIT = 100_000  # bytes of one file, and of all its imports together
DEEPEST_IMPORT = 5

_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_CODE = re.compile(r"^ *(```|~~~).*?(?:^ *\1|\Z)|`[^`\n]*`", re.S | re.M)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+?)(?=[,.;:!?)]*(?:\s|$))")


class AgentsMd:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._project = repository_root(workspace.root) or workspace.root
        self._own = (paths.config() / "AGENTS.md", paths.config() / "CLAUDE.md", Path.home() / ".claude/CLAUDE.md")
        self.left_out: list[str] = []

    def standing(self) -> list[Path]:
        """The user's own file, and then the project's from its top down to the workspace."""
        root = self._workspace.root
        folders = (folder for folder in (*root.parents[::-1], root) if within(folder, self._project))
        own = next((file for file in self._own if file.is_file()), None)
        return list(dict.fromkeys(filter(None, [own, *map(self._in_folder, folders)])))

    def below(self, places: Iterable[Path]) -> list[Path]:
        """The files of the subfolders that lead to some places."""
        root = self._workspace.root
        folders = (folder for place in places for folder in (*place.parents[::-1], place) if root in folder.parents)
        return list(filter(None, (self._in_folder(each) for each in dict.fromkeys(folders) if each.name != ".claude")))

    def read(self, file: Path) -> str:
        """Each imported file follows, once, under its name."""
        try:
            if file.stat().st_size > SIZE_LIMIT:
                raise UsageError(f"{file} is over the limit of {SIZE_LIMIT // 1000} kB for rules. Shorten it.")
            texts = {file.resolve(): files.load_text(file).strip()}
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
        except ToolError as error:
            raise UsageError(str(error)) from error
        self._import_into(texts, file, is_users=file in self._own, depth=1)
        first, *imported = texts.items()
        return "\n\n".join([first[1], *(f"## From {self._workspace.name(path)}\n{text}" for path, text in imported)])

    def _in_folder(self, folder: Path) -> Path | None:
        """A project's file counts only if it really lies in the project: a link could lead to a private key."""
        candidates = (folder / name for name in _NAMES)
        return next((file for file in candidates if file.is_file() and not self._fault(file.resolve(), False)), None)

    def _import_into(self, texts: dict[Path, str], file: Path, is_users: bool, depth: int) -> None:
        for name in _IMPORT.findall(_CODE.sub("", texts[file.resolve()])):
            path = Path(os.path.realpath(file.parent / os.path.expanduser(name.replace("\\ ", " ").replace("\0", ""))))  # noqa: PTH111
            if path in texts or not os.path.isfile(path):  # noqa: PTH113 (it never raises)
                continue
            try:
                if fault := self._fault(path, is_users):
                    raise ToolError(fault)
                if depth > DEEPEST_IMPORT or path.stat().st_size + sum(map(len, texts.values())) > SIZE_LIMIT * 2:
                    raise ToolError("the imports are too deep or too long")
                texts[path] = files.load_text(path).strip()
            except (OSError, ToolError) as error:
                self.left_out.append(f"The import @{name} of {file} is left out: {str(error).rstrip('.')}.")
                continue
            self._import_into(texts, path, is_users, depth + 1)

    def _fault(self, path: Path, is_users: bool) -> str:
        space = self._workspace
        if not is_users and not within(path, self._project):
            return "it lies outside the project"
        is_users_own_page = is_users and path.suffix == ".md" and space.is_hidden(path)  # as in the config folder
        return "it may hold secrets" if space.may_hold_secrets(path) and not is_users_own_page else ""
