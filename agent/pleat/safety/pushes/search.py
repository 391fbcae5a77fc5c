"""Searching what a push would send for secrets. All of it blocks."""

import contextlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pleat.history.git import Git, GitError
from pleat.history.repositories import commits
from pleat.masking.secrets import Secrets
from pleat_tools.sandbox import git_folders
from pleat_tools.support.workspace import Workspace, is_within

MOST_SEARCHED = 5000  # commits of one push
MOST_NEW_TO_ONE_REMOTE = 1000  # Of a larger push, the commits that another remote has are left out.
MOST_EXAMINED = 50  # the latest of them, in which archives and values of a secret's form are looked for too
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
        addresses = re.findall(r"(?m)^To (.+)", plan)
        if not (sent := _SENT.findall(plan)) or not (is_own or any(map(self._is_a_real_remote, addresses))):
            return ""  # A project's tests may push made-up keys between folders of their own.
        git = Git(Path("/"), {"GIT_DIR": str(repository)})
        asked = os.fsencode("\n".join(ref for ref, _ in sent))
        found = git("cat-file", "--batch-check=%(objecttype) %(objectname)", given=asked).decode(errors="replace")
        if len(tips := re.findall(r"(?m)^(commit|tag|tree|blob) ([0-9a-f]+)$", found)) < len(sent):
            raise GitError("a ref was not found")
        revisions = [*(id for _, id in tips), *(f"^{old}" for _, old in sent if old)]
        unpushed, boundary = _list_commits(git, revisions, _list_remotes_at(addresses, git))
        if len(unpushed) > MOST_NEW_TO_ONE_REMOTE:  # A new fork has the history already.
            unpushed, boundary = _list_commits(git, revisions, ["*"])
        if len(unpushed) > MOST_SEARCHED:
            return f"this push has more than {MOST_SEARCHED:,} commits, which is too many to search for secrets"
        self.secrets.refresh()
        tags = git("cat-file", "--batch", given="\n".join(id for kind, id in tips if kind == "tag").encode())
        if self.secrets.mask_as_known(text := tags.decode(errors="replace"), said=True) != text:
            return "a tag's message includes a secret"
        for id in unpushed[:MOST_EXAMINED]:
            if concern := commits.describe_secret(id, git, repository.parent, self.secrets):
                return concern
        # To the session, all that was committed before it began is public. To a remote, it may be news.
        known = self.find_secrets_as_of(boundary or git.text("hash-object", "-ttree", os.devnull))
        return commits.describe_known_secret(unpushed, git, known, self.secrets)

    def _is_a_real_remote(self, address: str) -> bool:
        """Return whether an address has a host, or is a folder that the workspace's repository pushes to."""
        root = self.workspace.root
        folders = {(root / url.removeprefix("file://")).resolve() for _, url in _list_remotes(Git(root))}
        return bool(_HOST.match(address)) or Path(address.removeprefix("file://")).resolve() in folders


def _list_remotes(git: Git) -> list[tuple[str, str]]:
    """Return each remote's name and the address for pushes. As in git's reports, an address has no user name."""
    with contextlib.suppress(GitError):
        found = re.findall(r"(?m)^(.+)\t(.+) \(push\)", git.text("remote", "--verbose"))
        return [(name, re.sub(r"^(\w+://)?[^/@]*@", r"\1", url)) for name, url in found]
    return []


def _list_remotes_at(addresses: list[str], git: Git) -> list[str]:
    return [name for name, url in _list_remotes(git) if url in addresses]


def _list_commits(git: Git, revisions: list[str], remotes: list[str]) -> tuple[list[str], str]:
    """Return the commits among some revisions that some remotes lack, and the latest one that they have, if any."""
    options = ("--boundary", "--ignore-missing", "--stdin", "--not", *(f"--remotes={name}/*" for name in remotes))
    listing = git("rev-list", *options, given="\n".join(revisions).encode()).decode()
    return re.findall(r"(?m)^\w+", listing), next(iter(re.findall(r"(?m)^-(\w+)", listing)), "")
