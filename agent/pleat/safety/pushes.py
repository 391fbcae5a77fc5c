"""Keeping the agent from pushing a secret. No undo could take that back, so no rule or option allows it."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from pleat.history.git import Git, GitError
from pleat.history.repositories import commits
from pleat.masking.secrets import Secrets
from pleat_tools.sandbox import git_commands
from pleat_tools.shell import syntax
from pleat_tools.support.values import Refused
from pleat_tools.support.workspace import find_repository_root

MOST_EXAMINED = 50  # commits, the latest
_MAKES_NO_COMMIT = {"push", "fetch", "status", "diff", "log", "show", "remote", "branch", "tag", "rev-parse"}
_IN_ANOTHER_FOLDER = re.compile(r"\bgit +(-c +\S+ +)*(-C|--git-dir)\b|\bGIT_DIR=")
_HARMLESS = ("echo", "head", "tail")


def refuse_secrets(command: str, cwd: Path, secrets: Secrets, find_secrets_as_of: Callable[[str], Secrets]) -> None:
    """Raise Refused if a command pushes, and a commit that it may publish holds a secret. It blocks."""
    if "push" not in git_commands.find_verbs(command):
        return
    if _may_commit_first(command) or _IN_ANOTHER_FOLDER.search(command):
        raise Refused(
            "Refused: push in a command of its own, from the repository's folder, "
            "so that Pleat can first search the commits for secrets."
        )
    if not (top := find_repository_root(cwd)):
        return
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
            if concern := commits.describe_secret(id, git, top, secrets) or commits.describe_known_secret(
                id, git, known
            ):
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


def _may_commit_first(command: str) -> bool:
    """Return whether anything before a command's last push might make a commit, or change the repository."""
    parts = [(words[0], git_commands.find_verbs(shlex.join(words))) for words in syntax.parse(command).parts]
    last = max((index for index, (_, verbs) in enumerate(parts) if "push" in verbs), default=len(parts))
    return not all(verbs <= _MAKES_NO_COMMIT if verbs else program in _HARMLESS for program, verbs in parts[:last])
