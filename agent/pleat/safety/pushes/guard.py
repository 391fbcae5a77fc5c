"""The wrapper of git that the model's commands find first on their PATH, so that a push in a script is seen too.

Before a push, the wrapper has git work out what it would send, and asks Pleat about that.
"""

import asyncio
import contextlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from pleat.history.git import GitError
from pleat.safety.pushes.search import PushSearch
from pleat_tools.sandbox import git_commands
from pleat_tools.shell import syntax
from pleat_tools.support import files, programs
from pleat_tools.support.values import Refused

# Its variables have a prefix, as setting one that the caller has exported would change it for git's hooks too.
_WRAPPER = r"""
# A build may have saved this path, and outlasted the session.
[[ -p $PLEAT_PUSHES/requests ]] || exec "$pleat_git" "$@"
export GIT_EXEC_PATH=$pleat_libexec  # Git finds itself there for an alias, a hook, a submodule or `git subtree`.

pleat_options=()
while [[ $1 == -* ]]; do
  case $1 in -C | -c | --git-dir | --work-tree | --namespace | --config-env) pleat_options+=("$1") && shift ;; esac
  pleat_options+=("${@:1:1}") && shift
done
[[ $1 == push ]] || exec "$pleat_git" "${pleat_options[@]}" "$@"
shift

for ((pleat_end = 1; pleat_end <= $#; pleat_end++)); do [[ ${!pleat_end} == -- ]] && break; done
pleat_dry=(--dry-run --porcelain --verbose --no-verify)  # It is given twice, so that no option can take or cancel it.
pleat_dry=("${pleat_dry[@]}" "${@:1:pleat_end-1}" "${pleat_dry[@]}" "${@:pleat_end}")
pleat_plan=$("$pleat_git" "${pleat_options[@]}" push "${pleat_dry[@]}" 2>&1)
pleat_status=$?
if ((pleat_status)) && [[ $'\n'$pleat_plan != *$'\nTo '* ]]; then
  printf '%s\n' "$pleat_plan" >&2
  exit $pleat_status
fi

pleat_repository=$("$pleat_git" "${pleat_options[@]}" rev-parse --absolute-git-dir)
pleat_answer=$PLEAT_PUSHES/answer-$$-$RANDOM$RANDOM
printf '%s\n%s\n%s\0' "${pleat_answer##*/}" "$pleat_repository" "$pleat_plan" >"$PLEAT_PUSHES/requests" || exit 1
SECONDS=0
until [[ -e $pleat_answer ]]; do
  ((SECONDS < 600)) || { echo "Pleat has not searched this push for secrets. Try again." >&2; exit 1; }
  sleep 0.05
done
[[ -s $pleat_answer ]] || exec "$pleat_git" "${pleat_options[@]}" push "$@"
printf '%s\n' "$(<"$pleat_answer")" >&2
exit 1
"""
_REQUEST = re.compile(r"(answer-[\d-]{1,40})\n(.*)\n((?s:.*))")
_REFUSAL = "Refused by Pleat: {}. Mend that if the commits are yours, or leave the push to the user."
_NAMES_A_PUSH = re.compile(r"\bgit\b.*\bpush\b")


class PushGuard:
    def __init__(self, folder: Path, search: PushSearch) -> None:
        """Answer in `folder`. In and beside it, a sandboxed command must be able to write only the requests."""
        self._folder = folder
        self._search = search
        self._wrapper: Path | None = None
        self._pipe: int | None = None
        self._received = b""

    @staticmethod
    def locate_requests(folder: Path) -> Path:
        return folder / "requests"

    def guard(self, command: str, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that make a command ask before each push. Raise Refused if it would not ask."""
        if _pushes_by_a_path(command):
            raise Refused("Refused: call git by its name, so that Pleat can first search the commits for secrets.")
        if not (git := programs.find("git")):
            return {}
        if not (self._wrapper and self._wrapper.exists()):  # The user may clear the cache at any time.
            self._wrapper = _write_wrapper(self._folder.parent, git, environment)
        if not self.locate_requests(self._folder).exists():
            self._listen()
        search_path = f"{self._wrapper.parent}{os.pathsep}{environment.get('PATH', os.defpath)}"
        variables = {"PATH": search_path, "PLEAT_PUSHES": str(self._folder)}
        if _NAMES_A_PUSH.search(command):
            # A function outlasts a change of PATH. Other commands get none, as `command -v git` must give a path.
            variables["BASH_FUNC_git%%"] = f'() {{ {shlex.quote(str(self._wrapper))} "$@"; }}'
        return variables

    def close(self) -> None:
        if self._pipe is not None:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _listen(self) -> None:
        self.close()
        self._folder.mkdir(parents=True)
        os.mkfifo(requests := self.locate_requests(self._folder), 0o600)
        self._pipe = os.open(requests, os.O_RDWR | os.O_NONBLOCK)  # With no writer, it would always be readable.
        asyncio.get_running_loop().add_reader(self._pipe, self._receive, self._pipe)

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
            concern = self._search.find_concern(repository, plan)
        except GitError as error:
            concern += f" ({error})"
        finally:
            files.save(self._folder / name, os.fsencode(concern and _REFUSAL.format(concern)))


def _write_wrapper(parent: Path, git: str, environment: Mapping[str, str]) -> Path:
    """Return the wrapper's path, which is the same in every session with this git. It is written if need be."""
    asked = subprocess.run([git, "--exec-path"], env=environment, capture_output=True, text=True)
    helpers = sorted(path for path in Path(asked.stdout.strip() or os.devnull).glob("*") if path.name != "git")
    folder = parent / f"git-{files.digest(os.fsencode(f'{git}{helpers}{_WRAPPER}'))[:8]}"
    wrapper, libexec = folder / "bin/git", folder / "libexec"
    if not wrapper.exists():
        libexec.mkdir(parents=True, exist_ok=True)
        for program in (*helpers, wrapper):
            with contextlib.suppress(FileExistsError):  # Another session may be doing the same.
                (libexec / program.name).symlink_to(program)
        settings = f"pleat_git={shlex.quote(git)} pleat_libexec={shlex.quote(str(libexec))}"
        files.save(wrapper, os.fsencode(f"#!{programs.locate('bash')} -p\n{settings}{_WRAPPER}"))
    wrapper.chmod(0o700)
    return wrapper


def _pushes_by_a_path(command: str) -> bool:
    """Return whether a command pushes with a git that it names by its path, as in `/usr/bin/git push`."""
    parts = syntax.parse(command).parts if "/git" in command else ()
    by_path = (words for words in parts if any(word.endswith("bin/git") for word in words))
    return any("push" in git_commands.find_verbs(shlex.join(words)) for words in by_path)
