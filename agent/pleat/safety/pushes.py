"""Keeping the agent from pushing a secret. No undo could take that back, so no rule or option allows it."""

import contextlib
import re
from pathlib import Path

from pleat.history.git import Git, GitError
from pleat.history.repositories import commits
from pleat.masking.secrets import Secrets
from pleat_tools.sandbox import git_commands
from pleat_tools.support.values import Refused
from pleat_tools.support.workspace import find_repository_root

MOST_EXAMINED = 50  # commits, the latest


def refuse_secrets(command: str, cwd: Path, secrets: Secrets) -> None:
    """Raise Refused if a command pushes, and a commit that it may publish holds a secret. It blocks."""
    verbs = git_commands.find_verbs(command)
    if "push" not in verbs or not (top := find_repository_root(cwd)):
        return
    if "commit" in verbs:
        raise Refused(
            "Refused: commit first, and push in a second command, so that Pleat can look for secrets between."
        )
    git = Git(top)
    with contextlib.suppress(GitError):
        branches = git.text("for-each-ref", "--format=%(refname:short)", "refs/heads").split()
        named = (
            branches
            if re.search(r" --(all|mirror)\b", command)
            else set(branches) & set(re.split(r"[\s:+;&]", command))
        )
        for id in git.text(
            "rev-list", f"--max-count={MOST_EXAMINED}", "HEAD", *named, "--not", "--remotes", "--"
        ).split():
            if concern := commits.describe_secret(id, git, top, secrets):
                raise Refused(f"Refused: {concern}. Take it out of that commit, or leave the push to the user.")
