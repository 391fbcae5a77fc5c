import asyncio
import contextlib
import re
import time
from pathlib import Path

from pydantic import Field

from pleat_tools.support import files, syntax, writing
from pleat_tools.support.shell import MAX_SECONDS, Job, happens
from pleat_tools.tool import Access, Env, FileView, Output, Tool, ToolError

DEFAULT_SECONDS = 120
COMMAND_LIMIT = 120_000  # bytes; Linux takes no longer argument
FLOOD = 256 << 20  # bytes of output at which a command is taken for a runaway
_BLOCKED = re.compile(
    r"Read-only file system|Network is unreachable|name resolution|resolve host|getaddrinfo|dns error|EAI_AGAIN"
    r"|Device or resource busy|Operation not permitted|Permission denied|Connection refused|No matching distribution",
    re.I,
)


class Bash(Tool):
    """Run a command with no terminal or input. Directory and exports carry over. End with & to leave a job running."""

    tool_name = "bash"
    about = "command"
    checks_access = True

    command: str
    timeout: float | None = Field(None, gt=0, description=f"Seconds, default {DEFAULT_SECONDS}")
    outside: bool = Field(False, description="Ask to run outside the sandbox")

    async def run(self, env: Env) -> Output:
        if "\0" in self.command or len(self.command.encode()) > COMMAND_LIMIT:
            raise ToolError(f"A command holds no NUL and at most {COMMAND_LIMIT:,} bytes. Write a script instead.")
        if not all(words[0] in ("grep", "rg") for words in syntax.parse(self.command).parts):
            writing.refuse_masks(self.command)
        await env.allow(Access("run", self.command, env.shell.exports, unconfined=self.outside, cwd=env.shell.cwd))
        shell, started, cwd = env.shell, time.monotonic(), env.shell.cwd
        job = shell.start(self.command, confined=not self.outside)
        notes = [await _watch(job, min(self.timeout or DEFAULT_SECONDS, MAX_SECONDS), env)]
        printed = job.take_output().rstrip("\n")
        if job.status != 0 and not notes[0]:
            notes.append("killed" if job.status is None else f"exit {job.status}")
        if not job.ended.is_set():
            shell.jobs.append(job)
            notes.append(f"job {len(shell.jobs)} goes on in the background")
        shell.carry_over(job)
        if job.last_directory and (moved := env.workspace.resolve(job.last_directory)) != shell.cwd:
            shell.cwd = moved
            elsewhere = "" if moved == env.workspace.root else "; other tools' paths still start at the workspace"
            notes.append(f"now in {moved}{elsewhere}")
        if job.status and not self.outside and env.sandbox.kind != "none" and _BLOCKED.search(printed[-4000:]):
            notes.append(
                "This ran in a sandbox: no network, no credentials, writes only to the workspace and $TMPDIR. "
                "If that is the cause, run it again with outside=true"
            )
        ending = "stopped" if job.status is None else f"exit {job.status}"
        viewed = syntax.viewed_file(self.command) if job.status == 0 else None
        return Output(
            text="\n".join(filter(None, [printed, *(f"[{note}]" for note in notes if note)])) or "[no output]",
            summary=f"{ending} · {seconds:.1f} s" if (seconds := time.monotonic() - started) >= 1 else ending,
            ok=job.status == 0,
            command=self.command,
            file=_view(env, cwd / viewed) if viewed else None,
        )


def _view(env: Env, printed: Path) -> FileView:
    path, digest = env.workspace.resolve(str(printed)), ""
    with contextlib.suppress(OSError, ToolError):
        digest = files.digest(files.load(path))
    return FileView(path=env.workspace.name(path), digest=digest)


async def _watch(job: Job, seconds: float, env: Env) -> str:
    """Wait for a command, showing its output. Returns why it had to be stopped, if it was."""
    deadline, shown = time.monotonic() + seconds, 0
    try:
        while not await happens(job.returned, 0.1):
            if time.monotonic() > deadline or job.output.size > FLOOD:
                job.stop()
                flooded = job.output.size > FLOOD
                return f"stopped after {FLOOD >> 20} MB of output" if flooded else f"timed out after {seconds:g} s"
            if job.output.size > shown:
                shown = job.output.size
                env.show(job.output.last_lines())
        await happens(job.ended, 0.15)
    except asyncio.CancelledError:
        job.stop()
        env.show(job.take_output())  # the last thing shown is kept as an interrupted call's output
        raise
    return ""
