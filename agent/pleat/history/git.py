"""The one place that runs git, through GitPython."""

import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from pleat.errors import PleatError
from pleat_tools.support import programs
from pleat_tools.support.text import one_line
from pleat_tools.support.workspace import find_repository_root, is_within

ONLY_NAMES = ("-z", "--name-only", "--relative", "--no-renames")  # options of diff and log
MOST_PATHSPECS = 50  # Git holds each of them against each file of its index.


class GitError(PleatError):
    pass


# A repository's settings may name programs, and a sandboxed command may have written them.
_NO_PROGRAMS = ("core.fsmonitor=false", "core.hooksPath=/dev/null", "log.showSignature=false")
# These write no ref and no index, so they start no hook and need no look at the settings.
_ONLY_READ = ("config", "rev-parse", "rev-list", "ls-files", "ls-tree", "check-ignore", "cat-file", "merge-base")
_GIT_LFS = re.compile(r"git-lfs (clean|smudge|filter-process)( --skip)?( -- %f)?")  # It runs no script.
_NO_FETCHING = {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1"}  # A remote names a program too.


class Git:
    def __init__(
        self, folder: Path, environment: dict[str, str] | None = None, sandbox: Sequence[str] | None = None
    ) -> None:
        """Prepare to run git in a folder.

        With no `environment`, git gets only what it needs to find itself and the user's settings. `sandbox` is the
        start of a command line that confines the rest. With none, git runs no filter but LFS.
        """
        self._sandbox = sandbox
        self._folder = folder
        least = {name: os.environ[name] for name in ("PATH", "HOME", "XDG_CONFIG_HOME") if name in os.environ}
        self._environment = {**least, **(environment or {}), **_NO_FETCHING, "GIT_OPTIONAL_LOCKS": "0"}
        if sandbox is None:
            self._environment["PATH"] = programs.build_search_path()

    def __call__(
        self, *arguments: str, given: bytes = b"", filtered: bool = False, clones: bool = False, pushes: bool = False
    ) -> bytes:
        """Run git with `given` as its input, and return its output. Raise GitError if it fails.

        If it is `filtered`, git runs filters even with no sandbox. If it `clones`, it may do so from a folder. Only
        if it `pushes` does it reach a remote, and then it has no terminal on which to ask for a password.
        """
        if not programs.find("git"):
            raise GitError("git is not installed")
        run: Any = _import_gitpython().Git(self._folder).execute
        environment = self._environment | ({"GIT_ALLOW_PROTOCOL": "file"} if clones else {})
        if pushes:
            del environment["GIT_ALLOW_PROTOCOL"]
        # GitPython can only add to Pleat's own environment, which holds the keys.
        without = [f"-u{name}" for name in os.environ if name not in self._environment]
        verb = next(word for word in arguments if word[:1] != "-")
        turned_off = [] if verb in _ONLY_READ else self._list_disabling_settings(filtered or self._sandbox is not None)
        settings: list[str] = []
        for setting in (*_NO_PROGRAMS, *turned_off, "core.quotePath=false"):
            settings += ["-c", setting]
        command = [
            programs.locate("env"),
            *without,
            *(self._sandbox or ()),
            programs.locate("git"),
            *settings,
            *arguments,
        ]
        process = run(command, as_process=True, istream=subprocess.PIPE, env=environment, start_new_session=pushes)
        output, errors = process.proc.communicate(given)
        if process.proc.returncode:
            said = errors.decode(errors="replace")
            cause = said if pushes else said.partition("\n")[0]  # A push's first line only names the remote.
            raise GitError(f"git {arguments[0]}: {one_line(cause, 400)}")
        return bytes(output)

    def _list_disabling_settings(self, keeps_filters: bool) -> list[str]:
        """Return the settings that turn off each configured hook and, unless `keeps_filters`, each filter.

        A hook or a filter in the settings may be a script in the workspace, which the agent could have changed.
        """
        settings = self.read_settings()
        hooks = {key.rpartition(".")[0] for key in settings if re.fullmatch(r"hook\..+\.(command|event)", key)}
        overrides = [f"{name}.enabled=false" for name in hooks]
        if not keeps_filters:
            for name in list_filters(settings):
                overrides += [f"filter.{name}.{off}" for off in ("clean=", "smudge=", "process=", "required=false")]
        return overrides

    def read_settings(self) -> dict[str, str]:
        return dict(self.list_settings())

    def list_settings(self) -> list[tuple[str, str]]:
        """Return each setting with its value, as often as it is given."""
        entries = (entry.partition("\n") for entry in self.names("config", "-z", "--list"))
        return [(key, value) for key, _, value in entries]

    def text(self, *arguments: str) -> str:
        """Run git, and return its output as text without the newlines at its end."""
        return self(*arguments).decode(errors="replace").rstrip("\n")

    def names(self, *arguments: str) -> list[str]:
        """Run a git command that ends each name with a NUL, and return the names."""
        return list(map(os.fsdecode, self(*arguments).split(b"\0")[:-1]))

    def succeeds(self, *arguments: str, given: bytes = b"") -> bool:
        """Run git, and return whether it succeeded."""
        try:
            self(*arguments, given=given)
        except GitError:
            return False
        return True

    def find_hooks_folder(self) -> str:
        """Return where the user's own git would look for hooks. Pleat's git has them turned off."""
        rows = self.text("config", "--type=path", "--get-all", "core.hooksPath").split("\n")
        return rows[-2] if len(rows) > 1 else f"{self.text('rev-parse', '--git-common-dir')}/hooks"

    def is_ancestor(self, commit: str, of: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", commit, of)


def list_filters(settings: dict[str, str]) -> list[str]:
    """Return the names of the filters that some settings define, other than LFS."""
    names = set()
    for key, command in settings.items():
        found = re.fullmatch(r"filter\.(.*)\.(clean|smudge|process)", key)
        if found and not _GIT_LFS.fullmatch(command):
            names.add(found[1])
    return sorted(names)


@functools.cache
def _import_gitpython() -> ModuleType:
    """Import GitPython on first use. It is slow to import, and runs git as it is imported."""
    os.environ["GIT_PYTHON_GIT_EXECUTABLE"] = programs.locate("git")
    try:
        import git
    finally:
        os.environ.pop("GIT_PYTHON_GIT_EXECUTABLE", None)
    return git


def describe_status(folder: Path, environment: dict[str, str]) -> str:
    """Return the branch and the first few changed files, or nothing where git cannot say."""
    if not find_repository_root(folder):
        return ""
    try:
        lines = Git(folder, environment).text("status", "--short", "--branch", "--ignore-submodules", ".").split("\n")
    except GitError:
        return ""
    shown = [line[:120] for line in lines[:9]]
    if len(lines) > 9:
        shown.append(f"… and {len(lines) - 9} more")
    return "\n".join(shown)


def read_branch(folder: Path) -> str:
    """Return the branch, or the start of a detached HEAD's id. The screen asks often, so HEAD's file is read."""
    top = find_repository_root(folder) or folder
    git_folder = f"{top}/.git"
    try:
        if not os.access(f"{git_folder}/HEAD", os.F_OK):  # A linked worktree or a submodule keeps it elsewhere.
            git_folder = str(top / Path(git_folder).read_text().removeprefix("gitdir:").strip())
        with open(f"{git_folder}/HEAD", "rb", buffering=0) as file:  # noqa: PTH123 (it runs at every step)
            head = file.read().decode(errors="replace").strip()
        if head == "ref: refs/heads/.invalid":  # Reftable keeps the real one in its tables.
            return _ask_for_branch(folder, Path(git_folder, "reftable/tables.list").read_bytes())
    except (OSError, ValueError):
        return ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref:") else head[:7]


@functools.lru_cache(8)
def _ask_for_branch(folder: Path, tables: bytes) -> str:
    """Ask git for the branch, or the start of a detached HEAD's id.

    `tables` changes with every ref, and so keeps the cache true.
    """
    try:
        return Git(folder).text("branch", "--show-current") or Git(folder).text("rev-parse", "HEAD")[:7]
    except GitError:
        return ""


def find_ignored(folder: Path, names: list[str]) -> set[str]:
    """Return those of some paths that git ignores and does not track."""
    if not names:
        return set()
    top = find_repository_root(folder)
    if not top:
        return set()
    # One path that is outside the repository, or behind a link, would make git give up on all of them.
    is_plain = functools.cache(lambda parent: _is_plainly_inside(folder / parent, top))
    plain_names = [name for name in names if is_plain(name.rstrip("/").rpartition("/")[0])]
    given = b"\0".join(os.fsencode(f"./{name}") for name in plain_names)
    try:
        printed = Git(folder, {"GIT_FLUSH": "0"})("check-ignore", "--no-index", "-z", "--stdin", given=given)
    except GitError:  # Git also fails when it ignores none of them.
        return set()
    found = {os.fsdecode(name).removeprefix("./") for name in printed.split(b"\0")[:-1]}
    return found - find_tracked(folder, sorted(found))


def _is_plainly_inside(path: Path, top: Path) -> bool:
    """Return whether a path lies inside `top`, with no link on the way to it."""
    resolved = path.resolve()
    return is_within(resolved, top) and os.path.normpath(path) == str(resolved)


def find_abandoned(folder: Path, commits: list[str]) -> tuple[str, ...]:
    """Return the full ids of those commits that no branch leads to any more, as after an amend."""
    try:
        return tuple(Git(folder)("rev-list", "--ignore-missing", *commits, "--not", "--all").decode().split())
    except GitError:
        return ()


def find_tracked(folder: Path, names: list[str], commit: str = "") -> set[str]:
    """Return those of some paths that are in git's index or, if `commit` is given, in that commit."""
    if not names or not find_repository_root(folder):
        return set()
    if len(names) > MOST_PATHSPECS and not commit:
        tops = sorted({name.partition("/")[0] for name in names})
        return find_tracked(folder, tops if len(tops) <= MOST_PATHSPECS else ["."]) & set(names)
    command = ("ls-tree", "-z", "--name-only", commit) if commit else ("ls-files", "-z")
    try:
        return set(Git(folder).names("--literal-pathspecs", *command, "--", *names))
    except GitError:
        return set()


def list_files(folder: Path) -> list[str]:
    """Return every file, tracked or not, other than those inside an ignored folder."""
    return [
        *_run_ls_files(folder, "--cached", "--others"),
        *_run_ls_files(folder, "--others", "--ignored", "--directory"),
    ]


def list_ignored_files(folder: Path) -> list[str]:
    """Return the files that git ignores one by one. What lies in an ignored folder is an install's or a build's."""
    return [name for name in _run_ls_files(folder, "--others", "--ignored", "--directory") if not name.endswith("/")]


def _run_ls_files(folder: Path, *options: str) -> list[str]:
    """Return what `git ls-files` lists with some options, or nothing where git cannot say."""
    try:
        return (
            Git(folder).names("ls-files", "-z", "--exclude-standard", *options) if find_repository_root(folder) else []
        )
    except GitError:
        return []


def find_texts_in_tracked_files(folder: Path, texts: set[str], where: Sequence[str]) -> set[str]:
    """Return those of some texts that tracked files hold as whole words. `where` is the end of a `git grep`."""
    texts = {text for text in texts if text.strip() and text.isprintable()}
    if not texts or not find_repository_root(folder):
        return set()
    options = ["-I", "-F", "-w", "-h", "--no-color", "--no-line-number", "--no-column", "--no-recurse-submodules"]
    try:
        found = Git(folder)("grep", *options, "-f", "-", *where, given="\n".join(texts).encode())
    except GitError:  # Git also fails when it finds none.
        return set()
    return find_whole_words(texts, found.decode(errors="replace"))


def find_whole_words(texts: set[str], whole: str) -> set[str]:
    """Return those of some texts that `whole` holds as whole words: "a.b" is in "x a.b", but not in "xa.b"."""
    return {text for text in texts if text in whole and re.search(rf"(?<!\w){re.escape(text)}(?!\w)", whole)}


def list_staged(index: bytes, git_folder: Path) -> bytes | None:
    """Return git's listing of an index file's content, or None if git cannot read it.

    It has each path's mode, blob and stage, and the marks of `--assume-unchanged` and `--skip-worktree`.
    """
    if not index:
        return b""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(index)
        git = Git(Path("/"), {"GIT_DIR": str(git_folder), "GIT_INDEX_FILE": file.name})
        try:
            return git("ls-files", "--stage", "-v", "-z")
        except GitError:
            return None
