"""Pushing a worktree's branch, and opening its pull request with the user's own `gh` or `glab`. All of it blocks."""

import contextlib
import re
import subprocess
from dataclasses import dataclass

from pleat.errors import PleatError, UsageError
from pleat.history.git import Git, GitError
from pleat.worktrees.worktree import Worktree
from pleat_tools.support import programs
from pleat_tools.support.text import one_line, plural

SECONDS = 120


@dataclass(frozen=True)
class Destination:
    """Where a pull request would go."""

    worktree: Worktree
    environment: dict[str, str]
    remote: str
    tool: str  # "gh" or "glab"

    @classmethod
    def find(cls, worktree: Worktree, environment: dict[str, str]) -> "Destination":
        """Return the base branch's remote and its tool. Raise UsageError if either is missing."""
        git = Git(worktree.checkout, environment)
        settings, remotes = git.read_settings(), git.text("remote").split()
        wanted = (
            settings.get("remote.pushdefault"),
            settings.get(f"branch.{worktree.base}.remote"),
            "origin",
            *remotes,
        )
        if not (remote := next((name for name in wanted if name in remotes), None)):
            raise UsageError("This repository has no remote to push to. Add one with `git remote add`.")
        address = settings.get(f"remote.{remote}.url", "")
        has_only_glab = programs.find("glab") and not programs.find("gh") and "github" not in address
        tool = "glab" if "gitlab" in address or has_only_glab else "gh"
        if not programs.find(tool):
            raise UsageError(f"A pull request is opened with `{tool}`, which is not installed. Nothing was pushed.")
        return cls(worktree, environment, remote, tool)

    def describe(self) -> str:
        """Return what going ahead will publish, in a sentence or two."""
        base = self.worktree.base
        text = f"This pushes {self.worktree.branch} to {self.remote}, and opens a pull request into {base}."
        with contextlib.suppress(GitError):  # The remote's branch may never have been fetched.
            start = self.worktree.git.text("merge-base", f"refs/heads/{base}", "HEAD")
            unpushed = int(self.worktree.git.text("rev-list", "--count", f"refs/remotes/{self.remote}/{base}..{start}"))
            if unpushed:
                text += f" That also publishes {plural(unpushed, 'commit')} of {base} that you have not pushed."
        return text

    def open(self, title: str, body: str) -> str:
        """Push the work, and return the address of its pull request. One that is open already is only updated."""
        branch, base = self.worktree.branch, self.worktree.base
        commit = self.worktree.git.text("rev-parse", "HEAD")
        git = Git(self.worktree.checkout, self.environment | {"GIT_TERMINAL_PROMPT": "0"})
        try:
            only_this = ("--no-follow-tags", "--no-recurse-submodules")
            git("push", "--quiet", *only_this, "--", self.remote, f"{commit}:refs/heads/{branch}", pushes=True)
        except GitError as error:
            raise PleatError(f"Nothing was published, as the push failed. {error}") from error
        if self.tool == "gh":
            arguments = ["pr", "create", f"--base={base}", f"--head={branch}", "--body-file=-"]
        else:
            branches = [f"--target-branch={base}", f"--source-branch={branch}"]
            arguments = ["mr", "create", *branches, f"--description={body}", "--yes"]
        printed, has_succeeded = self._run_tool([*arguments, f"--title={title}"], body)
        addresses: list[str] = re.findall(r"https?://\S+/(?:pull|merge_requests)/\d+", printed)
        if not addresses and not has_succeeded:
            raise PleatError(f"{branch} is pushed, but `{self.tool}` opened no pull request: {one_line(printed, 400)}")
        return addresses[-1] if addresses else one_line(printed, 200)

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
