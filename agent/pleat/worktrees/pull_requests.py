"""Pushing a worktree's branch, and opening its pull request with the user's own `gh` or `glab`. All of it blocks."""

import re
import subprocess
from dataclasses import dataclass

from pleat.errors import PleatError, UsageError
from pleat.history.git import Git, GitError
from pleat.safety import hook_files
from pleat.worktrees.worktree import Worktree
from pleat_tools.support import programs
from pleat_tools.support.text import one_line, plural

SECONDS = 120
# A push runs what these settings and variables name.
_PROGRAM_SETTINGS = re.compile(r"core\.(sshcommand|askpass|gitproxy)|credential\..*helper|remote\..*\.receivepack")
_PROGRAM_VARIABLES = ("GIT_SSH", "GIT_SSH_COMMAND", "GIT_ASKPASS", "SSH_ASKPASS")
_ADDRESS = re.compile(r"(?:\w+://)?(?:[^/]+@)?(?P<host>[^:/]+)(?::\d+)?[:/](?P<path>.+?)(?:\.git)?/?")


@dataclass(frozen=True)
class Destination:
    """Where a pull request would go."""

    worktree: Worktree
    environment: dict[str, str]
    remote: str  # that gets the branch
    target: str  # the remote that has the base branch; with a fork, it is another
    addresses: dict[str, str]  # of all the remotes
    tool: str  # "gh" or "glab"

    @classmethod
    def find(cls, worktree: Worktree, environment: dict[str, str]) -> "Destination":
        """Return the remotes and the tool for a worktree. Raise UsageError if a pull request cannot be opened."""
        git, base = Git(worktree.checkout, environment), worktree.base
        settings = git.read_settings()
        addresses = {name: settings.get(f"remote.{name}.url", "") for name in git.text("remote").split()}
        if not addresses:
            raise UsageError("This repository has no remote to push to. Add one with `git remote add`.")
        target = next(
            name for name in (settings.get(f"branch.{base}.remote", ""), "origin", *addresses) if name in addresses
        )
        for_pushes = (settings.get(f"branch.{base}.pushremote", ""), settings.get("remote.pushdefault", ""), target)
        remote = next(name for name in for_pushes if name in addresses)
        if not git.succeeds("rev-parse", "--verify", "--quiet", f"refs/remotes/{target}/{base}"):
            raise UsageError(
                f"The pull request needs a base, but there is no branch {base} on {target}. Push or fetch it."
            )
        _refuse_projects_programs(worktree, environment)
        has_only_glab = programs.find("glab") and not programs.find("gh") and "github" not in addresses[target]
        tool = "glab" if "gitlab" in addresses[target] or has_only_glab else "gh"
        if not programs.find(tool):
            where = "outside the project and its virtual environments"
            raise UsageError(
                f"A pull request is opened with `{tool}`, which is not installed {where}. Nothing was pushed."
            )
        return cls(worktree, environment, remote, target, addresses, tool)

    def describe(self) -> str:
        """Return what going ahead will publish, in a sentence or two."""
        base = self.worktree.base
        text = (
            f"This pushes {self.worktree.branch} to {self.remote}, and opens a pull request into {self.target}/{base}."
        )
        if unpushed := self.list_unpushed_commits():
            text += f" That also publishes {plural(len(unpushed), 'commit')} of {base} that you have not pushed."
        return text

    @property
    def published_base(self) -> str:
        return f"refs/remotes/{self.target}/{self.worktree.base}"

    def list_unpushed_commits(self) -> list[str]:
        """Return the ids of the base branch's commits that the push would publish too."""
        start = self.worktree.git.text("merge-base", f"refs/heads/{self.worktree.base}", "HEAD")
        return self.worktree.git.text("rev-list", f"{self.published_base}..{start}").split()

    def open(self, title: str, body: str) -> tuple[str, bool]:
        """Push the work. Return the address of its pull request, and whether that is new."""
        self._push()
        branch, base = self.worktree.branch, self.worktree.base
        if self.tool == "gh":
            arguments = ["pr", "create", f"--base={base}", "--body-file=-"]
        else:
            arguments = ["mr", "create", f"--target-branch={base}", f"--description={body}", "--yes"]
        printed, has_succeeded = self._run_tool([*arguments, *self._name_branch(), f"--title={title}"], body)
        addresses: list[str] = re.findall(r"https?://\S+/(?:pull|merge_requests)/\d+", printed)
        if not addresses and not has_succeeded:
            raise PleatError(f"{branch} is pushed, but `{self.tool}` opened no pull request: {one_line(printed, 400)}")
        return addresses[-1] if addresses else one_line(printed, 200), has_succeeded

    def _push(self) -> None:
        commit = self.worktree.git.text("rev-parse", "HEAD")
        git = Git(self.worktree.checkout, self.environment | {"GIT_TERMINAL_PROMPT": "0"})
        only_this = ("--no-follow-tags", "--no-recurse-submodules")
        try:
            if self.worktree.git.names("ls-files", "-z", ":(attr:filter=lfs)"):  # Its hook, which does this, is off.
                git("lfs", "push", self.remote, commit, pushes=True)
            git(
                "push",
                "--quiet",
                *only_this,
                "--",
                self.remote,
                f"{commit}:refs/heads/{self.worktree.branch}",
                pushes=True,
            )
        except GitError as error:
            raise PleatError(f"The push failed, so no pull request was opened or updated. {error}") from error

    def _name_branch(self) -> list[str]:
        """Return the tool's options for the pushed branch. Among several remotes, it would choose one by itself."""
        branch = self.worktree.branch
        source, target = (_ADDRESS.fullmatch(self.addresses[name]) for name in (self.remote, self.target))
        options = []
        if target and len(self.addresses) > 1:
            is_over_ssh = not self.addresses[self.target].startswith("http")
            host = self._resolve_alias(target["host"]) if is_over_ssh else target["host"]
            options = [f"--repo={host}/{target['path']}"]
        fork = source["path"] if source and self.remote != self.target else ""
        if self.tool == "gh":
            return [*options, f"--head={fork.partition('/')[0]}:{branch}" if fork else f"--head={branch}"]
        return [*options, f"--source-branch={branch}", *([f"--head={fork}"] if fork else [])]

    def _resolve_alias(self, host: str) -> str:
        """Return the host that a name such as `github.com-work` stands for in the user's SSH settings."""
        if not (ssh := programs.find("ssh")):
            return host
        try:
            done = subprocess.run([ssh, "-G", "--", host], env=self.environment, capture_output=True, timeout=10)
        except subprocess.TimeoutExpired:
            return host
        settings = done.stdout.decode(errors="replace")
        found = re.search(r"(?m)^hostname (?:ssh\.|altssh\.)?(.+)", settings)  # These prefixes are for SSH on port 443.
        # A company's own host keeps its name, even if SSH reaches it at another address.
        is_an_alias = found and (
            "." not in host or host.startswith(found[1]) or found[1] in ("github.com", "gitlab.com")
        )
        return found[1] if found and is_an_alias else host

    def _run_tool(self, arguments: list[str], given: str) -> tuple[str, bool]:
        """Run `gh` or `glab` in the user's checkout, with no terminal. Return its output, and whether it succeeded."""
        try:
            done = subprocess.run(
                [programs.locate(self.tool), *arguments],
                cwd=self.worktree.checkout,
                env=self.environment | {"PATH": programs.build_search_path()},
                input=given.encode(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=SECONDS,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            return f"it did not answer within {SECONDS} seconds", False
        return done.stdout.decode(errors="replace"), done.returncode == 0


def _refuse_projects_programs(worktree: Worktree, environment: dict[str, str]) -> None:
    """Raise UsageError if a push, which runs outside the sandbox, would run a file that the agent can change."""
    # A setting may be given several times, and git runs every credential helper.
    settings = Git(worktree.checkout, environment).list_settings()
    commands = [value.lstrip("!") for key, value in settings if _PROGRAM_SETTINGS.fullmatch(key)]
    commands += (environment[name] for name in _PROGRAM_VARIABLES if name in environment)
    for command in commands:
        if hook_files.list_files_run_by(command, worktree.checkout):
            raise UsageError(
                f"A push would run `{one_line(command, 60)}`, which the agent could have changed. "
                f"Check that, and push {worktree.branch} yourself."
            )
