"""Shell commands as jobs: each in a process group of its own, and none outliving Pleat."""

import asyncio
import contextlib
import fcntl
import os
import signal
import subprocess
from pathlib import Path

from pleat_tools.output import Capture
from pleat_tools.sandbox import Sandbox

# Standard input is a lifeline: it closes when Pleat dies, even by `kill -9`, and the watcher then ends the
# group. The report pipe carries the last directory and the exit status. Every descendant inherits it, so its
# closing shows that nothing is left in the background.
_WRAPPER = r"""
exec 8<&0 </dev/null
{ exec REPORT>&- >/dev/null 2>&1; read -r _ <&8; kill -KILL 0; } &
bash -c 'trap "printf %s \"\$PWD\" >&REPORT" EXIT; eval "set --; $1"' bash "$1" 8<&-
printf '\0%s\0' $? >&REPORT
exec REPORT>&-
wait
"""
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PYTHONUNBUFFERED": "1",
}


class Job:
    """One command, with whatever it leaves running."""

    def __init__(self, command: str, prefix: list[str], cwd: Path, environment: dict[str, str]) -> None:
        self.command, self.output = command, Capture()
        self.returned, self.ended = asyncio.Event(), asyncio.Event()  # its shell is done; all of it is done
        self._report = b""
        self._output_pipe, output_end = os.pipe()
        self._report_pipe, report_end = os.pipe()
        # Scripts redirect the low descriptors freely, so the report goes above them.
        report = fcntl.fcntl(report_end, fcntl.F_DUPFD_CLOEXEC, 100)
        try:
            self._process = subprocess.Popen(
                [*prefix, "bash", "-c", _WRAPPER.replace("REPORT", str(report)), "bash", command],
                cwd=cwd,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output_end,
                stderr=output_end,
                pass_fds=[report],
                start_new_session=True,  # with no terminal, a password prompt fails at once
            )
        except BaseException:
            os.close(self._output_pipe)
            os.close(self._report_pipe)
            raise
        finally:
            for descriptor in (output_end, report_end, report):
                os.close(descriptor)
        os.set_blocking(self._output_pipe, False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._output_pipe, self._read_output)
        self._loop.add_reader(self._report_pipe, self._read_report)

    @property
    def status(self) -> int | None:
        fields = self._report.split(b"\0")
        return int(fields[-2]) if len(fields) > 2 and fields[-2].isdigit() else None

    @property
    def last_directory(self) -> str:
        return os.fsdecode(self._report.split(b"\0")[0])

    def take_output(self) -> str:
        """What it has printed since the last time."""
        if not self.ended.is_set():
            self._read_output()
        taken, self.output = self.output, Capture()
        return taken.text()

    def stop(self) -> None:
        if self.ended.is_set():
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._read_output()
        for pipe in (self._output_pipe, self._report_pipe):
            self._loop.remove_reader(pipe)
            os.close(pipe)
        self.returned.set()
        self.ended.set()

    def _read_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(32):  # empties any pipe, yet lets the screen run beside `yes`
                if not (data := os.read(self._output_pipe, 1 << 16)):
                    self._loop.remove_reader(self._output_pipe)
                    return
                self.output.add(data)

    def _read_report(self) -> None:
        data = os.read(self._report_pipe, 4096)
        self._report = (self._report + data)[-8192:]
        if not data:
            self.stop()
        elif self.status is not None:
            self.returned.set()


class Shell:
    """One agent's working directory and background jobs."""

    def __init__(self, sandbox: Sandbox, environment: dict[str, str]) -> None:
        self.sandbox, self.environment = sandbox, environment
        self.cwd = sandbox.workspace.root
        self.jobs: list[Job] = []

    def start(self, command: str, confined: bool) -> Job:
        if not self.cwd.is_dir():
            self.cwd = self.sandbox.workspace.root
        prefix, variables = self.sandbox.enclose(self.cwd) if confined else ([], {})
        return Job(command, prefix, self.cwd, {**self.environment, **_UNATTENDED, **variables, "PWD": str(self.cwd)})

    def close(self) -> None:
        for job in self.jobs:
            job.stop()
