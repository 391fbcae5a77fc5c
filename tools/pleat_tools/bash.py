import asyncio
import contextlib
import functools
import re
import time
from pathlib import Path

from pydantic import Field

from pleat_tools.editing import writing
from pleat_tools.sandbox import causes, git_commands, git_folders
from pleat_tools.shell import syntax
from pleat_tools.shell.jobs import DEFAULT_SECONDS, MAX_SECONDS, Job, Shell, wait_for_event
from pleat_tools.shell.outcomes import find_last_outcome
from pleat_tools.support import diffs, files
from pleat_tools.support.text import listed
from pleat_tools.support.workspace import is_within
from pleat_tools.tool import Access, Env, FileView, Output, Tool, ToolError

NO_OUTPUT = "[no output]"
COMMAND_LIMIT = 120_000  # bytes; Linux takes no longer argument
FLOOD = 256 << 20  # bytes of output at which a command is taken for a runaway


class Bash(Tool):
    """Run a command with no terminal or input. Only cd and exports carry over. End with & to leave a job running."""

    tool_name = "bash"
    about = "command"
    checks_access = True

    command: str
    timeout: float | None = Field(None, gt=0, description=f"Seconds until it becomes a job, default {DEFAULT_SECONDS}")
    outside: bool = Field(False, description="Ask to run outside the sandbox")

    async def run(self, env: Env) -> Output:
        _validate(self.command)
        shell, cwd = env.shell, env.shell.cwd
        reason = ""
        if env.sandbox.guards_paths and not self.outside and cwd.is_dir():
            reason = await asyncio.to_thread(git_commands.find_reason_to_leave, self.command, cwd, shell.environment)
        confined = not (self.outside or reason)
        await env.allow(Access("run", self.command, shell.exports, reason, unconfined=not confined, cwd=cwd))

        started = time.monotonic()
        dot_git = env.workspace.root / ".git"
        is_new = not dot_git.exists()
        is_guarded = confined and env.sandbox.guards_paths
        disarm = functools.partial(_disarm, dot_git, is_new, is_guarded)
        job = _start_job(self.command, confined, env)
        try:
            notes = [await _wait_for_job(job, min(self.timeout or DEFAULT_SECONDS, MAX_SECONDS), env)]
        finally:
            if job.watch and not job.ended.is_set():
                job.watch.guard_repository()
            planted = disarm()
        printed = job.take_output().rstrip("\n")
        overruns = not job.returned.is_set()
        ending = "stopped" if job.status is None else f"exit {job.status}"
        if job.status != 0 and not notes[0]:
            notes.append("killed" if job.status is None else ending)
        number = 0
        if not job.ended.is_set():
            job.has_overrun = overruns
            job.on_end.append(functools.partial(_note_unkept_writes, job))
            number = shell.keep(job)
            notes.append(f"job {number} goes on in the background; {_describe_its_end(job, shell)}")
            if is_new and is_guarded and not job.watch:  # Nothing could keep it from that repository's hooks.
                job.on_end.insert(0, lambda: job.add_note(disarm()))
                job.stop_when(dot_git.exists, "stopped, as it began before the repository was made. Start it again")
            ending = ending if job.status else f"job {number} started"
            if overruns:
                job.stop_when_too_old()
        elif job.status == 0 and job.state != ending:
            ending = job.state
            notes.append(f"what it left in the background has ended: {ending}")
        notes += [planted, _carry_over(job, env), _explain_traced_git(printed)]
        refused_hosts = job.proxy.take_refusals() if job.proxy else []  # A pipe can hide such a failure.
        thrown_away = job.enclosure.thrown_away()
        failed_writes = job.watch.take_notes() if job.watch else []
        notes += [*refused_hosts, *thrown_away.notes, *thrown_away.caveats, *failed_writes]
        failed_in_sandbox = job.status and confined and env.sandbox.kind != "none"
        if failed_in_sandbox and not refused_hosts and not failed_writes:
            notes += causes.explain_failure(
                self.command, printed, env.sandbox, shell.restrictions, shell.root != env.workspace.root
            )

        seconds = time.monotonic() - started
        viewed = syntax.find_viewed_file(self.command) if job.status == 0 else None
        return Output(
            text="\n".join(filter(None, [printed, *(f"[{note}]" for note in notes if note)])) or NO_OUTPUT,
            summary=_summarize(ending, "" if viewed else find_last_outcome(printed), seconds),
            ok=(job.status == 0 or overruns) and not thrown_away.is_failure,
            refused_hosts=tuple(refused_hosts),
            caveats=tuple(thrown_away.caveats),
            command=self.command,
            job=number,
            shell_state=shell.state,
            edits=_diff_scratch_files(self.command, env, cwd),
            file=_build_file_view(env, cwd / viewed) if viewed else None,
        )


def _validate(command: str) -> None:
    """Raise ToolError for a command that cannot be run, or that holds a secret's mask and is no mere search."""
    if "\0" in command or len(command.encode()) > COMMAND_LIMIT:
        raise ToolError(f"A command holds no NUL and at most {COMMAND_LIMIT:,} bytes. Write a script instead.")
    if not all(words[0] in ("grep", "rg") for words in syntax.parse(command).parts):
        writing.refuse_masks(command)


def _start_job(command: str, confined: bool, env: Env) -> Job:
    """Start a command. A confined one gets a network proxy, which closes when the job ends."""
    proxy = env.sandbox.open_proxy(env.allow, env.shell.environment) if confined else None
    job = env.shell.start(command, confined, proxy)
    if proxy:
        job.on_end.append(functools.partial(env.sandbox.close_proxy, proxy))
    return job


def _summarize(ending: str, result: str, seconds: float) -> str:
    """Return a summary such as "exit 0 · 12 passed · 3.4 s". A time under a second is left out."""
    parts = [ending, result]
    if seconds >= 1:
        parts.append(f"{seconds:.1f} s")
    return " · ".join(filter(None, parts))


def _describe_its_end(job: Job, shell: Shell) -> str:
    """Return the words that tell the model what will become of a background job."""
    if not shell.ends_with_the_turn:
        return "you will be told when it ends"
    if job.has_overrun:
        return "your answer waits for its end, unless it serves a port: then it is stopped"
    return "it is stopped when you answer, so wait for it with the job tool if it must finish"


def _note_unkept_writes(job: Job) -> None:
    """Add a note to a finished job's output on the writes that the sandbox did not keep."""
    if job.state != "stopped":
        thrown_away = job.enclosure.thrown_away()
        job.add_note(" ".join([*thrown_away.notes, *thrown_away.caveats]))


def _disarm(dot_git: Path, is_new: bool, was_confined: bool) -> str:
    """Remove what a confined command planted in git's folder to start programs. Return a note on it, or ""."""
    planted = git_folders.disarm(dot_git, is_new) if was_confined else []
    return f"These could start programs outside the sandbox, and were removed: {listed(planted)}" if planted else ""


def _explain_traced_git(printed: str) -> str:
    """Return a note if git has refused to start a branch at a commit's id, as it does under GIT_TRACE_REFS, or ""."""
    has_refused = re.search(r"valid branch point: '[0-9a-f]+'", printed[-4000:])
    return "Git has this fault while its refs are traced for /undo. Write the commit as ID^0" if has_refused else ""


def _carry_over(job: Job, env: Env) -> str:
    """Keep the command's variables and its directory for the next one. Returns a note if it has moved."""
    shell = env.shell
    shell.carry_over(job)
    if not job.last_directory:
        return ""
    directory = env.workspace.resolve(job.last_directory)
    if directory == shell.cwd:
        return ""
    shell.cwd = directory
    if directory == env.workspace.root:
        return f"now in {directory}"
    return f"now in {directory}; other tools' paths still start at the workspace"


def _diff_scratch_files(command: str, env: Env, cwd: Path) -> dict[str, str]:
    """Return a diff for each small file that a command wrote to the temporary folder by a redirection.

    No snapshot sees those files.
    """
    found = {}
    for kind, name in syntax.parse(command).redirects:
        if kind != "write":
            continue
        with contextlib.suppress(OSError, ToolError):
            path = env.workspace.resolve(str(cwd / name))
            if is_within(path, env.workspace.tmp) and files.measure_regular_file(path) <= len(command.encode()):
                found[name] = diffs.unified_diff(b"", files.load(path))
    return {name: diff for name, diff in found.items() if name.startswith("/")}


def _build_file_view(env: Env, printed: Path) -> FileView:
    """Return the record of a file that a command printed, with its digest if it can be read."""
    path, digest = env.workspace.resolve(str(printed)), ""
    with contextlib.suppress(OSError, ToolError):
        digest = files.digest(files.load(path))
    return FileView(path=env.workspace.name(path), digest=digest)


async def _wait_for_job(job: Job, seconds: float, env: Env) -> str:
    """Wait for a command, showing its output. Returns why the wait was given up, if it was."""
    deadline, shown, shell = time.monotonic() + seconds, 0, env.shell
    shell.in_foreground.add(job)
    try:
        while not await wait_for_event(job.returned, 0.1):
            if job.is_asking:
                deadline += 0.1  # The time that the user takes to answer is not the command's.
            if job.output.size > FLOOD:
                job.stop()
                return f"stopped after {FLOOD >> 20} MB of output"
            if job not in shell.in_foreground:
                return "the user has sent it to the background"
            if time.monotonic() > deadline and shell.lets_commands_overrun:
                return f"still running after {seconds:g} s"
            if time.monotonic() > deadline:
                job.stop()
                return f"timed out after {seconds:g} s"
            if job.output.size > shown:
                shown = job.output.size
                env.show(job.output.last_lines())
        await wait_for_event(job.ended, 0.15)
    except asyncio.CancelledError:
        job.stop()
        env.show(job.take_output())  # the last thing shown is kept as an interrupted call's output
        raise
    finally:
        shell.in_foreground.discard(job)
    return ""
