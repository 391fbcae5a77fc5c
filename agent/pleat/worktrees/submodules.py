"""A worktree's submodules. They are cloned from the checkout's own, so no network and no login is needed."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from pleat.history.git import Git, GitError
from pleat_tools.sandbox import overlays


def fill_submodules(top: Path, checkout: Path, above: str = "") -> Iterator[str]:
    """Check out each submodule that the checkout has, at any depth. Yields a sentence on each that is not whole."""
    for path in _list_paths(top):
        try:
            if not (checkout / path / ".git").exists():
                raise GitError("the checkout does not have it")
            if above:  # The settings here are the worktree's own.
                Git(top)("submodule", "--quiet", "init", "--", path)
            try:
                _clone(top, checkout, path, {})
            except GitError:
                _clone(top, checkout, path, {"GIT_LFS_SKIP_SMUDGE": "1"})
                yield f"The submodule {above}{path} has pointers in place of its LFS files."
        except GitError:
            overlays.remove(top / path)  # Half a checkout would look like the deletion of its files.
            (top / path).mkdir(parents=True, exist_ok=True)
            yield f"The submodule {above}{path} is empty, as the checkout cannot supply it."
        else:
            yield from fill_submodules(top / path, checkout / path, f"{above}{path}/")


def list_with_own_commits(top: Path, checkout: Path) -> list[str]:
    """Return the submodules with commits that neither a remote nor the checkout has. No merge brings those along."""
    found = []
    for path in _list_paths(top):
        if (top / path / ".git").exists():
            unpushed = Git(top / path).text("rev-list", "HEAD", "--all", "--not", "--remotes").split()
            has_source = (checkout / path / ".git").exists()
            if not all(has_source and Git(checkout / path).succeeds("cat-file", "-e", id) for id in unpushed):
                found.append(path)
            found += (f"{path}/{inner}" for inner in list_with_own_commits(top / path, checkout / path))
    return found


def list_filled(top: Path) -> list[str]:
    """Return the submodules that are checked out, at any depth."""
    filled = [path for path in _list_paths(top) if (top / path / ".git").exists()]
    return [*filled, *(f"{path}/{inner}" for path in filled for inner in list_filled(top / path))]


def _list_paths(top: Path) -> list[str]:
    """Return the paths of a repository's own submodules, without those nested in them."""
    return [row.split("\t", 1)[1] for row in Git(top).names("ls-files", "-z", "--stage") if row[:6] == "160000"]


def _clone(top: Path, checkout: Path, path: str, variables: dict[str, str]) -> None:
    """Check out the submodule at `path` in `top`, from the checkout's copy of it. Git is given the `variables`."""
    rows = Git(top).names("config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    section = next((row.partition("\n")[0].removesuffix(".path") for row in rows if row.endswith(f"\n{path}")), None)
    if not section:
        raise GitError(f".gitmodules does not name {path}")
    # Given as variables, these leave the settings that the worktree shares with the checkout as they are.
    settings = {
        "GIT_CONFIG_COUNT": "2",
        "GIT_CONFIG_KEY_0": f"{section}.url",
        "GIT_CONFIG_VALUE_0": str(checkout / path),
        "GIT_CONFIG_KEY_1": f"{section}.active",
        "GIT_CONFIG_VALUE_1": "true",
    }
    Git(top, settings | variables)("submodule", "--quiet", "update", "--checkout", "--force", "--", path, clones=True)
    with contextlib.suppress(GitError):  # The checkout's may have no remote.
        Git(top / path)("config", "remote.origin.url", Git(checkout / path).text("config", "remote.origin.url"))
