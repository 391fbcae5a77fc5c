"""Searching what a push would send for secrets. All of it blocks."""

import contextlib
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pleat.history.git import Git, GitError
from pleat.history.repositories import commits
from pleat.masking.secrets import Secrets
from pleat_tools.sandbox import git_folders
from pleat_tools.support.workspace import TMP, Workspace, is_within

MOST_SEARCHED = 5000  # commits of one push
MOST_EXAMINED = 50  # the latest of them, in which archives and values of a secret's form are looked for too
MOST_FROM_ELSEWHERE = 1000  # commits that only other remotes have, the latest
_SENT = re.compile(r"(?m)^[ +*]\t(.+):.+\t(?:([0-9a-f]+)\.\.)?")  # a ref to send, and what the remote has of it
_HOST = re.compile(r"(?!file:)[^/]+:")


@dataclass
class PushSearch:
    workspace: Workspace
    secrets: Secrets
    find_secrets_as_of: Callable[[str], Secrets]

    def find_concern(self, git_folder: str, plan: str) -> str:
        """Return why the push that a dry run has described must not go ahead, or "".

        Any sandboxed command may have written the plan, so none of it goes on git's command line.
        """
        root, repository = self.workspace.root, self.workspace.resolve(git_folder)
        is_own = is_within(repository, root, *git_folders.list_outside(root))
        addresses = set(re.findall(r"(?m)^To (.+)", plan))
        is_a_test = not is_own and all(self._is_a_scratch_remote(each, repository.parent) for each in addresses)
        if not (sent := _SENT.findall(plan)) or is_a_test:
            return ""  # A project's tests may push made-up keys between folders of their own.
        git = Git(Path("/"), {"GIT_DIR": str(repository)})
        tips = _resolve([ref for ref, _ in sent], git)
        self.secrets.refresh()
        tags = git("cat-file", "--batch", given="\n".join(id for id in tips if tips[id] == "tag").encode())
        if self._holds_a_secret(tags.decode(errors="replace")):
            return "a tag's message includes a secret"
        if self._holds_a_secret("\n".join(re.findall(r"(?m)^[ +*]\t.+:(.+)\t", plan))):
            return "the name of a branch or a tag includes a secret"

        at_the_remote = [f"^{old}" for _, old in sent if old]
        new, boundary = _list_commits(git, [*tips, *at_the_remote], ["*"])
        if concern := self._search_new_commits(new, boundary, git, repository.parent):
            return concern
        if len(addresses) == 1:
            lacking, boundary = _list_commits(git, [*tips, *at_the_remote], _list_remotes_at(min(addresses), plan, git))
        else:
            lacking, boundary = _list_commits(git, [*tips], [])
        # Another remote may be a private one. But a key that is only in its history is a test's, so it may go.
        if not (elsewhere := [id for id in lacking[:MOST_FROM_ELSEWHERE] if id not in new]):
            return ""
        return commits.describe_known_secret(elsewhere, git, self._find_secrets(boundary, git).holds_a_declared_one)

    def _holds_a_secret(self, text: str) -> bool:
        return self.secrets.holds_one(text) or bool(self.secrets.find_pasted(text))

    def _search_new_commits(self, ids: list[str], boundary: str, git: Git, top: Path) -> str:
        """Return why some commits that no remote has must not be pushed, or ""."""
        if len(ids) > MOST_SEARCHED:
            return f"this push has more than {MOST_SEARCHED:,} commits, which is too many to search for secrets"
        for id in ids[:MOST_EXAMINED]:
            if concern := commits.describe_secret(id, git, top, self.secrets):
                return concern
        if not ids:
            return ""
        known = self._find_secrets(boundary, git)
        concern = commits.describe_known_secret(
            ids, git, lambda text: known.holds_a_declared_one(text) or self.secrets.holds_one(text)
        )
        if concern or not (older := ids[MOST_EXAMINED:]):
            return concern
        return commits.describe_known_secret(older, git, lambda text: bool(self.secrets.find_pasted(text)))

    def _find_secrets(self, published: str, git: Git) -> Secrets:
        """Return the secrets as a remote sees them. To the session, all that was committed before it is public."""
        return self.find_secrets_as_of(published or git.text("hash-object", "-ttree", os.devnull))

    def _is_a_scratch_remote(self, address: str, top: Path) -> bool:
        """Return whether an address is a temporary folder that the workspace's repository does not push to."""
        root = self.workspace.root
        own = {(root / url.removeprefix("file://")).resolve() for _, url in _list_remotes(Git(root))}
        folder = self.workspace.resolve(str(top / address.removeprefix("file://")))
        is_temporary = is_within(folder, self.workspace.tmp, TMP, Path(tempfile.gettempdir()).resolve())
        return not _HOST.match(address) and is_temporary and folder not in own


def _resolve(refs: list[str], git: Git) -> dict[str, str]:
    """Return the type of the object that each ref names, by its id."""
    listing = git("cat-file", "--batch-check=%(objectname) %(objecttype)", given=os.fsencode("\n".join(refs)))
    found = re.findall(r"(?m)^([0-9a-f]+) (commit|tag|tree|blob)$", listing.decode(errors="replace"))
    if len(found) < len(refs):
        raise GitError("a ref was not found")
    return dict(found)


def _list_remotes(git: Git) -> list[tuple[str, str]]:
    """Return each remote's name and the address for pushes. As in git's reports, an address has no user name."""
    with contextlib.suppress(GitError):
        found = re.findall(r"(?m)^(.+)\t(.+) \(push\)", git.text("remote", "--verbose"))
        return [(name, re.sub(r"^(\w+://)?[^/@]*@", r"\1", url)) for name, url in found]
    return []


def _list_remotes_at(address: str, plan: str, git: Git) -> list[str]:
    """Return the remotes at an address, but not one whose branch the plan calls new. That remote may have moved."""
    new_branches = re.findall(r"(?m)^\*\t.*:refs/heads/(.+)\t", plan)
    fetched = set(git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/remotes").split("\n"))
    names = (name for name, url in _list_remotes(git) if url == address)
    return [name for name in names if fetched.isdisjoint(f"{name}/{branch}" for branch in new_branches)]


def _list_commits(git: Git, revisions: list[str], remotes: list[str]) -> tuple[list[str], str]:
    """Return the commits among some revisions that some remotes lack, and the latest one that they have, if any."""
    options = ("--boundary", "--ignore-missing", "--stdin", "--not", *(f"--remotes={name}/*" for name in remotes))
    listing = git("rev-list", *options, given="\n".join(revisions).encode()).decode()
    return re.findall(r"(?m)^\w+", listing), next(iter(re.findall(r"(?m)^-(\w+)", listing)), "")
