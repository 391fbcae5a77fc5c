"""Keeping the agent from pushing a secret. No undo could take that back, so no rule or option allows it.

The model's commands find a wrapper of git first on their PATH, so a push inside a script is seen too. Before a push,
the wrapper has git work out what it would send, and asks Pleat about that.
"""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath

from pleat.history.git import Git, GitError
from pleat.history.repositories import commits
from pleat.masking.secrets import Secrets
from pleat_tools.sandbox import git_commands
from pleat_tools.shell import syntax
from pleat_tools.support import files, programs
from pleat_tools.support.values import Refused
from pleat_tools.support.workspace import Workspace, is_within

MOST_EXAMINED = 1000  # commits of one push
_WRAPPER = r"""
for ((verb = 1; verb <= $#; verb++)); do
  case ${!verb} in -C | -c | --git-dir | --work-tree | --namespace) ((verb++)) ;; -*) ;; *) break ;; esac
done
[[ $verb -le $# && " $verbs " == *" ${!verb} "* ]] || exec "$git" "$@"

for ((end = verb + 1; end <= $#; end++)); do [[ ${!end} == -- ]] && break; done
plan=$("$git" "${@:1:verb}" --dry-run "${@:verb+1:end-verb-1}" --porcelain --verbose --no-verify "${@:end}" 2>&1)
status=$?
if ((status)) && [[ $'\n'$plan != *$'\nTo '* ]]; then
  printf '%s\n' "$plan" >&2
  exit $status
fi

repository=$("$git" "${@:1:verb-1}" rev-parse --absolute-git-dir)
answer=answer-$$-$RANDOM$RANDOM
printf '%s\n%s\n%s\0' "$answer" "$repository" "$plan" >"$folder/requests" || exit 1
until [[ -e $folder/$answer ]]; do sleep 0.05; done
[[ -s $folder/$answer ]] || exec "$git" "$@"
printf '%s\n' "$(<"$folder/$answer")" >&2
exit 1
"""
_REQUEST = re.compile(r"(answer-[\d-]{1,40})\n(.*)\n((?s:.*))")
_SENT = re.compile(r"(?m)^[ +*]\t(.+):.+\t(?:([0-9a-f]+)\.\.)?")  # a ref to send, and what the remote has of it
_ALIASES = ("config", "--get-regexp", r"^alias\.")
_REFUSAL = "Refused by Pleat: {}. Mend that if the commits are yours, or leave the push to the user."
_TO_A_HOST = re.compile(r"(?m)^To (?!file:)[^/\n]+:")


class PushGuard:
    def __init__(
        self, folder: Path, workspace: Workspace, secrets: Secrets, find_secrets_as_of: Callable[[str], Secrets]
    ) -> None:
        """Keep the wrapper in `folder`, where no sandboxed command may write anything but `locate_requests`."""
        self._folder = folder
        self._workspace = workspace
        self._secrets = secrets
        self._find_secrets_as_of = find_secrets_as_of
        self._pipe: int | None = None
        self._received = b""

    @staticmethod
    def locate_requests(folder: Path) -> Path:
        return folder / "requests"

    def guard(self, command: str, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that make a command ask before each push. Raise Refused if it would not ask."""
        if _pushes_by_a_path(command):
            raise Refused("Refused: call git by its name, so that Pleat can first search the commits for secrets.")
        search_path = environment.get("PATH", os.defpath)
        if not (self._folder / "bin/git").exists():  # The user may clear the cache at any time.
            if not (git := shutil.which("git", path=search_path)):
                return {}
            self._open(git)
        return {"PATH": f"{self._folder / 'bin'}{os.pathsep}{search_path}"}

    def close(self) -> None:
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _open(self, git: str) -> None:
        """Write the wrapper, and begin to listen for its requests."""
        self.close()
        wrapper, requests = self._folder / "bin/git", self.locate_requests(self._folder)
        wrapper.parent.mkdir(parents=True)
        os.mkfifo(requests, 0o600)
        self._pipe = os.open(requests, os.O_RDWR | os.O_NONBLOCK)  # With no writer, it would always be readable.
        asyncio.get_running_loop().add_reader(self._pipe, self._receive, self._pipe)
        values = {"git": git, "folder": str(self._folder), "verbs": " ".join(self._list_pushing_verbs())}
        settings = "\n".join(f"{name}={shlex.quote(value)}" for name, value in values.items())
        wrapper.write_text(f"#!{programs.locate('bash')} -p\n{settings}{_WRAPPER}")
        wrapper.chmod(0o700)

    def _list_pushing_verbs(self) -> list[str]:
        """Return "push", and the user's aliases for it."""
        verbs = ["push"]
        with contextlib.suppress(GitError):  # Git fails if there is none.
            verbs += re.findall(r"(?m)^alias\.(\S+) push\b", Git(self._workspace.root).text(*_ALIASES))
        return verbs

    def _receive(self, pipe: int) -> None:
        with contextlib.suppress(BlockingIOError):
            *requests, self._received = (self._received[-(8 << 20) :] + os.read(pipe, 1 << 16)).split(b"\0")
            for request in requests:
                if found := _REQUEST.fullmatch(os.fsdecode(request)):
                    asyncio.get_running_loop().run_in_executor(None, self._answer, found[1], found[2], found[3])

    def _answer(self, name: str, repository: str, plan: str) -> None:
        """Write the reason to refuse a push into a file. An empty file allows the push. It blocks."""
        concern = "Pleat could not search the commits for secrets"
        try:
            concern = self._find_concern(self._workspace.resolve(repository), plan)
        except GitError as error:
            concern += f" ({error})"
        finally:
            files.save(self._folder / name, os.fsencode(concern and _REFUSAL.format(concern)))

    def _find_concern(self, repository: Path, plan: str) -> str:
        """Return why the push that a dry run has described must not go ahead, or ""."""
        own = self._workspace.root, *_list_own_repositories(self._workspace.root)
        if not (sent := _SENT.findall(plan)) or not (is_within(repository, *own) or _TO_A_HOST.search(plan)):
            return ""  # A project's tests may push made-up keys between folders of their own.
        git = Git(Path("/"), {"GIT_DIR": str(repository)})
        tips = git.text("rev-parse", *(ref for ref, _ in sent), "--").split()[:-1]
        at_the_remote = (old for _, old in sent if old)
        listing = git.text("rev-list", "--boundary", "--ignore-missing", *tips, "--not", "--remotes", *at_the_remote)
        unpushed, boundary = re.findall(r"(?m)^\w+", listing), re.findall(r"(?m)^-(\w+)", listing)
        if len(unpushed) > MOST_EXAMINED:
            return f"this push has more than {MOST_EXAMINED:,} commits, which is too many to search for secrets"
        # To the session, all that was committed before it began is public. To a remote, it may be news.
        known = self._find_secrets_as_of(boundary[0] if boundary else git.text("hash-object", "-ttree", os.devnull))
        self._secrets.refresh()
        for id in unpushed:
            concern = commits.describe_secret(id, git, repository.parent, self._secrets)
            if concern := concern or commits.describe_known_secret(id, git, known):
                return concern
        return ""


def _list_own_repositories(root: Path) -> list[Path]:
    """Return the git folder that all worktrees of a workspace's repository share, if there is one."""
    with contextlib.suppress(GitError):
        return [(root / Git(root).text("rev-parse", "--git-common-dir")).resolve()]
    return []


def _pushes_by_a_path(command: str) -> bool:
    """Return whether a command pushes with a git that it names by its path, as in `/usr/bin/git push`."""
    parts = syntax.parse(command).parts if "/git" in command else ()
    by_path = (words for words in parts if any("/" in word and PurePath(word).name == "git" for word in words[:2]))
    return any("push" in git_commands.find_verbs(shlex.join(words)) for words in by_path)
