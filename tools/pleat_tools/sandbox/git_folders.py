"""Which of git's files a sandboxed command needs, and which it must not change."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pleat_tools.support.workspace import repository_root, within

# Git runs or trusts these, outside any sandbox, the next time that the user calls it.
_CONTROL = ("hooks", "config", "config.worktree", "commondir", "modules/*/hooks", "modules/*/config")


def outside(root: Path) -> list[Path]:
    """In a subfolder or a linked worktree the history lies outside, and `git commit` must write there."""
    top = repository_root(root) or root
    if top != root and within(Path.home().resolve(), top):
        return []  # a repository of the whole home folder is not this project's
    if top != root and (top / ".git").is_dir():
        return [(top / ".git").resolve()]
    root = top
    try:
        folder = (root / (root / ".git").read_text().removeprefix("gitdir:").strip()).resolve()
        points_back = (folder / (folder / "gitdir").read_text().strip()).resolve() == root / ".git"
    except (OSError, ValueError):
        return []
    return [folder.parent.parent, folder] if points_back and folder.parent.name == "worktrees" else []


def nested(root: Path) -> list[Path]:
    """Repositories inside the workspace, as deep as it is quick to look."""
    return [path for pattern in ("*/.git", "*/*/.git") for path in root.glob(pattern) if path.is_dir()]


def control_files(root: Path, folders: Iterable[Path]) -> Iterator[Path]:
    if (dot_git := root / ".git").is_file():
        yield dot_git
    for folder in {*folders, dot_git}:
        for pattern in _CONTROL:
            yield from (path.resolve() for path in folder.glob(pattern))
