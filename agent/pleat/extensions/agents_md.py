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
from pleat_tools.support.workspace import Workspace, find_repository_root, is_within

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
        self._project = find_repository_root(workspace.root) or workspace.root
        self._scoped: list[RulesFile] = []  # those of the standing ones that are only for some paths
        self.remarks = Remarks()

    def list_standing(self) -> list[Path]:
        """Return the files that always apply: the user's own, then the project's from its top to the workspace.

        This also renews `remarks` and `scoped`.
        """
        root, self.remarks = self._workspace.root, Remarks()
        own = (
            paths.get_config_folder() / "AGENTS.md",
            paths.get_config_folder() / "CLAUDE.md",
            sources.get_home() / "CLAUDE.md",
        )
        found = [RulesFile(file, root) for file in self._choose_first(own)]
        found += self._read_all(rules_files.find_files(("rules/**/*.md",), sources.get_home()), root)
        for folder in (*reversed(root.parents), root):
            if is_within(folder, self._project):
                found += self._find_in_folder(folder)
        self._scoped = [each for each in found if each.patterns]
        return list(dict.fromkeys(each.file for each in found if not each.patterns))

    @property
    def scoped(self) -> list[Path]:
        return [each.file for each in self._scoped]

    def list_for_paths(self, places: Iterable[Path]) -> list[Path]:
        """Return the files that apply to some paths: those in the subfolders on the way, and those scoped to them."""
        root, places = self._workspace.root, list(places)
        folders: list[Path] = []
        for place in places:
            folder = root
            for name in place.parts[len(root.parts) :] if is_within(place, root) else ():
                folder /= name
                folders.append(folder)
        found: list[RulesFile] = []
        for folder in dict.fromkeys(folders):
            if folder.name != ".claude":
                found += self._find_in_folder(folder)
        return [each.file for each in (*self._scoped, *found) if any(map(each.is_for, places))]

    def is_usable(self, file: Path) -> bool:
        """Return whether a rules file exists, is not excluded and is safe to read. An unsafe one gets a remark.

        A project's file must really lie in the project, as a link could lead to a private key.
        """
        excluded = list(self._excluded)
        if not self._is_users_file(file):
            excluded += self._excluded_by_project
        if not file.is_file() or any(matches(str(file), pattern) for pattern in excluded):
            return False
        if fault := self._find_fault(file.resolve(), self._is_users_file(file)):
            self.remarks.left_out.append(f"The rules of {file} are left out: {fault}.")
        return not fault

    def read(self, file: Path) -> str:
        """Return a rules file's text, followed by each file that it imports, once and under its name."""
        try:
            if file.stat().st_size > SIZE_LIMIT:
                raise UsageError(f"{file} is over the limit of {SIZE_LIMIT // 1000} kB for rules. Shorten it.")
            text = files.load_text(file).strip() if file.name in _WHOLE else front_matter.read(file)[1]
            texts = {file.resolve(): text}
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
        except ToolError as error:
            raise UsageError(str(error)) from error
        self._import_into(texts, file, is_users=self._is_users_file(file), depth=1)
        imported = list(texts.items())[1:]
        sections = [f"## From {self._workspace.name(path)}\n{content}" for path, content in imported]
        return "\n\n".join([text, *sections])

    def _find_in_folder(self, folder: Path) -> list[RulesFile]:
        """Return one folder's rules files. Those of other agents are used only if it has no others."""
        if not rules_files.may_have_any(folder):
            return []
        found = [
            RulesFile(file, folder) for file in self._choose_first(folder / name for name in rules_files.MAIN_NAMES)
        ]
        found += self._read_all(rules_files.find_files(rules_files.BESIDE_THE_MAIN, folder), folder)
        for globs in rules_files.OF_OTHER_AGENTS:
            others = list(rules_files.find_files(globs, folder))
            if found:
                self.remarks.unused += [f"{file} is not used, as its folder has other rules." for file in others]
            else:
                found = self._read_all(others, folder)
        return found

    def _choose_first(self, candidates: Iterable[Path]) -> list[Path]:
        """Return a list of the first usable file, if any, and remark that the others are not used."""
        found = [file for file in candidates if self.is_usable(file)]
        others = (file for file in found[1:] if not file.samefile(found[0]))
        self.remarks.unused += (f"{file} is not used, as {found[0]} takes its place." for file in others)
        return found[:1]

    def _read_all(self, candidates: Iterable[Path], folder: Path) -> list[RulesFile]:
        """Return the usable files with the paths that each is for. Any that cannot be read gets a remark."""
        found = []
        for file in filter(self.is_usable, candidates):
            try:
                if file.stat().st_size > SIZE_LIMIT:
                    raise ToolError(f"it is over the limit of {SIZE_LIMIT // 1000} kB")
                found.append(rules_files.read(file, folder))
            except (ValueError, OSError, ToolError) as error:
                is_a_fault = not isinstance(error, ValueError)
                self.remarks.add(f"The rules of {file} are left out: {str(error).rstrip('.')}.", is_a_fault)
        return found

    def _is_users_file(self, file: Path) -> bool:
        return is_within(file, paths.get_config_folder(), sources.get_home())

    def _import_into(self, texts: dict[Path, str], file: Path, is_users: bool, depth: int) -> None:
        """Add to `texts` each file that `file` imports with @path, and in turn what those import."""
        for name in _IMPORT.findall(_CODE.sub("", texts[file.resolve()])):
            unescaped = name.replace("\\ ", " ").replace("\0", "")
            path = Path(os.path.realpath(file.parent / os.path.expanduser(unescaped)))  # noqa: PTH111
            if path in texts or not os.path.isfile(path):  # noqa: PTH113 (it never raises)
                continue
            try:
                if fault := self._find_fault(path, is_users):
                    raise ToolError(fault)
                if depth > DEEPEST_IMPORT or path.stat().st_size + sum(map(len, texts.values())) > SIZE_LIMIT * 2:
                    raise ToolError("the imports are too deep or too long")
                texts[path] = files.load_text(path).strip()
            except (OSError, ToolError) as error:
                self.remarks.left_out.append(f"The import @{name} of {file} is left out: {str(error).rstrip('.')}.")
                continue
            self._import_into(texts, path, is_users, depth + 1)

    def _find_fault(self, path: Path, is_users: bool) -> str:
        """Return why a file must not be read as rules, or "" if it may be."""
        space = self._workspace
        if not is_users and not is_within(path, self._project):
            return "it lies outside the project"
        is_users_own_page = is_users and path.suffix == ".md" and space.is_hidden(path)  # as in the config folder
        return "it may hold secrets" if space.may_hold_secrets(path) and not is_users_own_page else ""
