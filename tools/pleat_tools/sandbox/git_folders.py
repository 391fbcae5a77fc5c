"""Which of git's files a sandboxed command needs, and which it must not change."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path

from pleat_tools.support import programs
from pleat_tools.support.workspace import find_repository_root, is_within

# Git runs or trusts these, outside any sandbox, the next time that the user calls it.
_CONTROL = ("hooks", "config", "config.worktree", "commondir")
_INNER_FOLDERS = ("worktrees/*", "modules/*", "modules/*/*", "modules/*/*/*")

# These settings name no program. Any other is removed from a repository that a sandboxed command has made.
_HARMLESS_SETTING = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf)"
    r"|user\.(name|email)|extensions\.(objectformat|refstorage)|init\.defaultbranch|(pull|push)\.(rebase|ff|default)"
    r"|remote\..+\.(url|fetch|tagopt|promisor|partialclonefilter)|branch\..+\.(remote|merge)"
    r"|submodule\.(active|.+\.(url|active))|commit\.gpgsign"
)


def list_outside(root: Path) -> list[Path]:
    """Return the git folders that lie outside a workspace: the common one, and then a linked worktree's own.

    In a subfolder, a linked worktree or a submodule the history lies outside, and `git commit` must write there.
    """
    top = find_repository_root(root) or root
    if top != root and is_within(Path.home().resolve(), top):
        return []  # a repository of the whole home folder is not this project's
    if top != root and (top / ".git").is_dir():
        return [(top / ".git").resolve()]
    root = top
    try:
        folder = (root / (root / ".git").read_text().removeprefix("gitdir:").strip()).resolve()
        if folder.parent.name == "worktrees":
            points_back = (folder / (folder / "gitdir").read_text().strip()).resolve() == root / ".git"
            return [folder.parent.parent, folder] if points_back else []
        work_tree = re.search(r"(?m)^\s*worktree = (.+)$", (folder / "config").read_text())
    except (OSError, ValueError):
        return []
    return [folder] if work_tree and (folder / work_tree[1]).resolve() == root else []


def locate_in_main_worktree(root: Path) -> Path:
    """Return the folder of the main worktree that corresponds to one in a linked worktree.

    Any other folder is returned as it is.
    """
    folders = list_outside(root)
    if len(folders) < 2:
        return root
    common = folders[0]
    main_top = common.parent if common.name == ".git" else common
    return main_top / root.relative_to(find_repository_root(root) or root)


def list_nested(root: Path) -> list[Path]:
    """Return the .git folders of the repositories inside the workspace, as deep as it is quick to look."""
    return [path for pattern in ("*/.git", "*/*/.git") for path in root.glob(pattern) if path.is_dir()]


def list_control_files(root: Path, folders: Iterable[Path]) -> Iterator[Path]:
    """Yield the hooks and settings that git trusts, in `root`/.git and in the git `folders`."""
    if (dot_git := root / ".git").is_file():
        yield dot_git
    for folder in {*folders, dot_git}:
        inner = (place for pattern in _INNER_FOLDERS for place in folder.glob(pattern) if (place / "HEAD").is_file())
        for place in (folder, *inner):
            yield from (path.resolve() for name in _CONTROL if (path := place / name).exists())


def disarm(dot_git: Path, is_new: bool) -> list[str]:
    """Remove what a command could plant where no mount could guard it, as the files did not yet exist.

    Returns the names of what was removed.
    """
    if is_new and (dot_git.is_symlink() or dot_git.is_file()):  # It leads to a folder that nothing guards.
        dot_git.rename(f"{dot_git}.disarmed.sample")
        return [dot_git.name]
    if not dot_git.is_dir():
        return []
    planted = [dot_git / "commondir"] if (dot_git / "commondir").is_file() else []
    if is_new and (dot_git / "hooks").is_symlink():
        planted.append(dot_git / "hooks")
    elif is_new:
        planted += [hook for hook in (dot_git / "hooks").glob("*") if hook.suffix != ".sample" and not hook.is_dir()]
    for file in planted:
        file.rename(f"{file}.disarmed.sample")
    removed = [str(file.relative_to(dot_git.parent)) for file in planted]
    if is_new:
        removed += _disarm_config(dot_git)
    return removed


def _disarm_config(dot_git: Path) -> list[str]:
    """Unset each setting of a repository that is not known to be harmless, and return their names."""
    config = dot_git / "config"
    if config.is_file():  # A job could write to the old file by a link or a descriptor.
        fresh = dot_git / "config.new"
        fresh.unlink(missing_ok=True)
        shutil.copyfile(config, fresh)
        fresh.replace(config)
    git = programs.find("git")
    if not git:
        return []
    git_config = [git, "config", "--file", str(config)]
    names = subprocess.run([*git_config, "--list", "--name-only"], capture_output=True, text=True, cwd="/").stdout
    harmful = [name for name in dict.fromkeys(names.splitlines()) if not _HARMLESS_SETTING.fullmatch(name)]
    backup = dot_git / "config.disarmed.sample"
    for name in harmful:
        if not os.path.lexists(backup):  # As with the hooks, nothing is lost.
            shutil.copy(config, backup)
        subprocess.run([*git_config, "--unset-all", name], capture_output=True, cwd="/")
    return harmful
