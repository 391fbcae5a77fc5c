"""AGENTS.md and its like: which ones count, and what they hold once their @imports are read."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from pleat.config import paths
from pleat.config.claude_code import sources
from pleat.config.claude_code.sources import Remarks
from pleat.errors import UsageError
from pleat.extensions import front_matter, rules_files
from pleat.extensions.rules_files import RulesFile
from pleat_tools.support import files
from pleat_tools.support.globs import matches
from pleat_tools.support.values import ToolError
from pleat_tools.support.workspace import Workspace, repository_root, within

SIZE_LIMIT = 100_000  # bytes of one file, and of all its imports together
DEEPEST_IMPORT = 5

_WHOLE = ("AGENTS.md", "CLAUDE.md")  # Any other may have front matter, which is not for the model.
_CODE = re.compile(r"^ *(```|~~~).*?(?:^ *\1|\Z)|`[^`\n]*`", re.S | re.M)
_IMPORT = re.compile(r"(?<!\S)@((?:\\ |\S)+?)(?=[,.;:!?)]*(?:\s|$))")


class AgentsMd:
    def __init__(self, workspace: Workspace, excluded: Sequence[str] = (), by_project: Sequence[str] = ()) -> None:
        """`excluded` has the user's patterns of files that do not count, and `by_project` has the project's."""
        self._workspace = workspace
        self._excluded = excluded
        self._excluded_by_project = by_project
        self._project = repository_root(workspace.root) or workspace.root
        self._scoped: list[RulesFile] = []  # those of the standing ones that are only for some paths
        self.remarks = Remarks()

    def standing(self) -> list[Path]:
        """The user's own files, and then the project's from its top down to the workspace."""
        root, self.remarks = self._workspace.root, Remarks()
        own = (paths.config() / "AGENTS.md", paths.config() / "CLAUDE.md", sources.home() / "CLAUDE.md")
        found = [RulesFile(file, root) for file in self._first_of(own)]
        found += self._read_all(rules_files.found_by(("rules/**/*.md",), sources.home()), root)
        folders = (folder for folder in (*root.parents[::-1], root) if within(folder, self._project))
        found += (each for folder in folders for each in self._in_folder(folder))
        self._scoped = [each for each in found if each.patterns]
        return list(dict.fromkeys(each.file for each in found if not each.patterns))

    @property
    def scoped(self) -> list[Path]:
        return [each.file for each in self._scoped]

    def below(self, places: Iterable[Path]) -> list[Path]:
        """The files of the subfolders that lead to some places, and those that are only for such paths."""
        root, places = self._workspace.root, list(places)
        folders = (folder for place in places for folder in (*place.parents[::-1], place) if root in folder.parents)
        found = [
            each for folder in dict.fromkeys(folders) if folder.name != ".claude" for each in self._in_folder(folder)
        ]
        return [each.file for each in (*self._scoped, *found) if any(map(each.is_for, places))]

    def counts(self, file: Path) -> bool:
        """A project's file counts only if it really lies in the project: a link could lead to a private key."""
        excluded = [*self._excluded, *([] if self._is_users(file) else self._excluded_by_project)]
        if not file.is_file() or any(matches(str(file), pattern) for pattern in excluded):
            return False
        if fault := self._fault(file.resolve(), self._is_users(file)):
            self.remarks.left_out.append(f"The rules of {file} are left out: {fault}.")
        return not fault

    def read(self, file: Path) -> str:
        """Each imported file follows, once, under its name."""
        try:
            if file.stat().st_size > SIZE_LIMIT:
                raise UsageError(f"{file} is over the limit of {SIZE_LIMIT // 1000} kB for rules. Shorten it.")
            texts = {
                file.resolve(): files.load_text(file).strip() if file.name in _WHOLE else front_matter.read(file)[1]
            }
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
        except ToolError as error:
            raise UsageError(str(error)) from error
        self._import_into(texts, file, is_users=self._is_users(file), depth=1)
        first, *imported = texts.items()
        return "\n\n".join([first[1], *(f"## From {self._workspace.name(path)}\n{text}" for path, text in imported)])

    def _in_folder(self, folder: Path) -> list[RulesFile]:
        if not folder.is_dir():
            return []
        found = [RulesFile(file, folder) for file in self._first_of(folder / name for name in rules_files.MAIN_NAMES)]
        found += self._read_all(rules_files.found_by(rules_files.BESIDE_THE_MAIN, folder), folder)
        for globs in rules_files.OF_OTHER_AGENTS:
            others = list(rules_files.found_by(globs, folder))
            self.remarks.unused += (f"{file} is not used, as its folder has other rules." for file in others if found)
            found = found or self._read_all(others, folder)
        return found

    def _first_of(self, candidates: Iterable[Path]) -> list[Path]:
        found = [file for file in candidates if self.counts(file)]
        others = (file for file in found[1:] if not file.samefile(found[0]))
        self.remarks.unused += (f"{file} is not used, as {found[0]} takes its place." for file in others)
        return found[:1]

    def _read_all(self, candidates: Iterable[Path], folder: Path) -> list[RulesFile]:
        found = []
        for file in filter(self.counts, candidates):
            try:
                if file.stat().st_size > SIZE_LIMIT:
                    raise ToolError(f"it is over the limit of {SIZE_LIMIT // 1000} kB")
                found.append(rules_files.read(file, folder))
            except (ValueError, OSError, ToolError) as error:
                is_a_fault = not isinstance(error, ValueError)
                self.remarks.add(f"The rules of {file} are left out: {str(error).rstrip('.')}.", is_a_fault)
        return found

    def _is_users(self, file: Path) -> bool:
        return within(file, paths.config(), sources.home())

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
                self.remarks.left_out.append(f"The import @{name} of {file} is left out: {str(error).rstrip('.')}.")
                continue
            self._import_into(texts, path, is_users, depth + 1)

    def _fault(self, path: Path, is_users: bool) -> str:
        space = self._workspace
        if not is_users and not within(path, self._project):
            return "it lies outside the project"
        is_users_own_page = is_users and path.suffix == ".md" and space.is_hidden(path)  # as in the config folder
        return "it may hold secrets" if space.may_hold_secrets(path) and not is_users_own_page else ""
