"""Which git commands cannot finish in the sandbox, because they write git's config or need the user's keys.

Such a command would leave its work half done, so it is asked about before it starts.
"""

import functools
import itertools
import re
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath

from pleat_tools.shell import syntax
from pleat_tools.shell.syntax import UNKNOWN, Words
from pleat_tools.support import programs
from pleat_tools.support.workspace import find_repository_root

_WRITES_CONFIG = {
    "remote": r"add|rm|remove|rename|set-url|set-branches",
    "branch": r"-\w*[mMcCut]|--(move|copy|set-upstream-to.*|unset-upstream|track.*|edit-description)",
    "push": r"-\w*u\w*|--set-upstream",
    "pull": r"--set-upstream",
    "checkout": r"-t|--track.*",
    "switch": r"-t|--track.*",
    "submodule": r"add|init|--init|sync|deinit|set-url",
    "sparse-checkout": r"init|set|disable",
    "lfs": r"install",
    "worktree": r"add|move|remove",
}
_LEAVES_FILES_ALONE = {
    "", "add", "commit", "status", "diff", "log", "show", "branch", "tag", "fetch", "push", "remote", "config", "grep",
    "blame", "ls-files", "rev-parse", "rev-list", "ls-tree", "cat-file", "describe", "merge-base", "reflog",
}  # fmt: skip
_SIGNS = {"commit", "merge", "rebase", "cherry-pick", "revert", "am", "tag", "pull"}
_READS_CONFIG = re.compile(r"get|list|-l|--(get.*|list|file.*|blob.*)|-f")
_OPTIONS_WITH_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace")


def find_verbs(command: str) -> set[str]:
    """Return git's subcommands in a command line: "git add . && git commit" gives "add" and "commit"."""
    if "git" not in command:
        return set()
    found = set()
    for words in syntax.parse(command).parts:
        for start, word in enumerate(syntax.list_possible_programs(words)):
            if PurePath(word).name == "git":
                verb, _ = _split_verb(words[start:])
                found.add(verb)
    return found


def may_check_out(command: str) -> bool:
    """Return whether git may write anywhere in its work tree. A verb that is not known, such as an alias, may."""
    return bool(find_verbs(command) - _LEAVES_FILES_ALONE)


def find_reason_to_leave(command: str, cwd: Path, environment: Mapping[str, str]) -> str:
    """Return why a command has to run outside the sandbox, or "" if it does not."""
    if "git" not in command or not programs.find("git"):
        return ""
    has_repository = find_repository_root(cwd) is not None

    @functools.cache
    def git(*arguments: str) -> str:
        """Run git, and return what it prints."""
        run = subprocess.run(
            [programs.locate("git"), *arguments],
            cwd=cwd,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        return run.stdout.strip()

    for words in syntax.parse(command).parts:
        if PurePath(words[0]).name != "git":
            continue
        verb, arguments = _split_verb(words)
        if verb in _SIGNS and _is_signed(verb, words, git):
            return f"git {verb} signs with your key"
        if has_repository and _writes_config(verb, arguments, git):
            return f"git {verb} changes git's config"
    return ""


def _split_verb(words: Words) -> tuple[str, Words]:
    """Return git's subcommand and the words after it: `git -C x add a` gives "add" and ("a",)."""
    for n, (before, word) in enumerate(itertools.pairwise(words), 1):
        if not word.startswith("-") and before not in _OPTIONS_WITH_A_VALUE:
            return word, words[n + 1 :]
    return "", ()


def _is_signed(verb: str, words: Words, git: Callable[..., str]) -> bool:
    """Return whether a git command would sign, because of its options or of git's config."""
    unsigned = r"--no-(gpg-)?sign|(commit|tag)\.gpgsign=false|-l|--list|--abort"
    if any(re.fullmatch(unsigned, word, re.I) for word in words):
        return False
    if verb == "tag":
        if words[-1] == "tag":  # It only lists the tags.
            return False
        option, setting = r"-a?[su]|--sign|--local-user.*", "tag.gpgsign"
    else:
        option, setting = r"-[a-z]*S\S*|--gpg-sign.*", "commit.gpgsign"
    return any(re.fullmatch(option, word) for word in words) or git("config", "--bool", setting) == "true"


def _writes_config(verb: str, arguments: Words, git: Callable[..., str]) -> bool:
    """Return whether a git subcommand with these arguments would change git's config."""
    names = [word for word in arguments if not word.startswith("-") and word != UNKNOWN]
    if verb == "config":
        has_value = len([word for word in arguments if not word.startswith("-")]) > 1
        has_editing_option = any(re.match("--(unset|remove|rename|edit)", word) for word in arguments)
        return (has_value or has_editing_option) and not any(map(_READS_CONFIG.fullmatch, arguments))
    if verb in _WRITES_CONFIG and any(re.fullmatch(_WRITES_CONFIG[verb], word) for word in arguments):
        return True
    if verb == "branch" and {"-d", "-D", "--delete"} & set(arguments):
        return any(git("config", "--local", "--get-regexp", rf"^branch\.{re.escape(name)}\.") for name in names)
    if verb in ("checkout", "switch", "branch") and names and not {"--", "--no-track", "--detach"} & set(arguments):
        # A branch that starts from a remote one is set to follow it.
        remote = git("for-each-ref", "--format=%(refname:lstrip=2)", "refs/remotes").split()
        if len(names) > 1:
            return names[-1] in remote
        is_only_remote = any(name.partition("/")[2] == names[0] for name in remote)
        return verb != "branch" and is_only_remote and not git("for-each-ref", f"refs/heads/{names[0]}")
    return False
