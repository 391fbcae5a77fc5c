"""Keeping the agent from pushing a secret. No undo could take that back, so no rule or option allows it."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from pleat.history.git import Git, GitError
from pleat.history.repositories import commits
from pleat.masking.secrets import Secrets
from pleat_tools.sandbox import git_commands
from pleat_tools.support.values import Refused
from pleat_tools.support.workspace import find_repository_root

MOST_EXAMINED = 50  # commits, the latest


def refuse_secrets(command: str, cwd: Path, secrets: Secrets, find_secrets_as_of: Callable[[str], Secrets]) -> None:
    """Raise Refused if a command pushes, and a commit that it may publish holds a secret. It blocks."""
    verbs = git_commands.find_verbs(command)
    if "push" not in verbs or not (top := find_repository_root(cwd)):
        return
    if "commit" in verbs:
        raise Refused("Refused: commit first, and push in a second command, so that Pleat can search the commit.")
    git = Git(top)
    with contextlib.suppress(GitError):
        tips = _list_possible_tips(command, git)
        listing = git.text("rev-list", "--boundary", "--ignore-missing", *tips, "--not", "--remotes", "--").split()
        unpushed = [id for id in listing if not id.startswith("-")][:MOST_EXAMINED]
        if not unpushed:
            return
        # To the session, all that was committed before it began is public. To a remote, it may be news.
        published = next((id[1:] for id in listing if id.startswith("-")), "")
        known = find_secrets_as_of(published or git.text("hash-object", "-t", "tree", os.devnull))
        for id in unpushed:
            if concern := commits.describe_secret(id, git, top, secrets) or _describe_known_secret(id, git, known):
                raise Refused(f"Refused: {concern}. Take it out if the commit is yours, or leave the push to the user.")


def _list_possible_tips(command: str, git: Git) -> set[str]:
    """Return HEAD, and each ref or commit that a command names by a word or by an option such as `--tags`."""
    words = set(re.findall(r"[\w./-]+", command))
    tips = {"HEAD", *(word for word in words if re.fullmatch(r"[0-9a-f]{7,}", word))}
    for ref in git.text("for-each-ref", "--format=%(refname)", "refs/heads", "refs/tags").split():
        _, kind, name = ref.split("/", 2)
        if words & {ref, name, f"{kind}/{name}", "--mirror", "--tags" if kind == "tags" else "--all"}:
            tips.add(ref)
    return tips


def _describe_known_secret(id: str, git: Git, secrets: Secrets) -> str:
    """Return a phrase if a commit or a merge adds a declared secret. Test data that has only the form is none."""
    patch = git.text("show", "--format=", "--cc", "--unified=0", "--no-textconv", "--no-ext-diff", id)
    added = "\n".join(re.findall(r"(?m)^\++(.*)", patch))
    return f"commit {id[:7]} includes {commits.SECRET}" if secrets.mask_as_known(added, said=True) != added else ""
