"""Shell commands as jobs: each in a process group of its own, and none outliving Pleat."""

import asyncio
import contextlib
import copy
import fcntl
import functools
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from pleat_tools.shell import pipelines
from pleat_tools.shell.listening import serves_a_port
from pleat_tools.support import programs
from pleat_tools.support.text import Capture

# Standard input is a lifeline: it closes when Pleat dies, even by `kill -9`, and the watcher then ends the
# group. The report pipe carries the last directory, the variables and the exit status. Every descendant inherits
# it, so its closing shows that nothing is left in the background. If something is, a second status follows at its end.
# After a preamble, the report starts with the variables as that left them.
_WRAPPER = r"""
exec 8<&0 </dev/null
{ exec REPORT>&- >/dev/null 2>&1; read -r _ <&8; kill -KILL 0; } &
bash -c '
  if [ -n "$PLEAT_PREAMBLE" ]; then eval "$PLEAT_PREAMBLE"; { /usr/bin/env -0; printf "\1\0"; } >&REPORT; fi
  eval "$PLEAT_EXPORTS"; unset PLEAT_PREAMBLE PLEAT_EXPORTS
  pleat_report() {
    local status=$? waited
    { printf "%s\0" "$PWD"; /usr/bin/env -0; printf "\0"; } >&REPORT
    [ -n "$(jobs -p)" ] || return
    printf "\0exit %s\0" $status >&REPORT
    status=0
    for waited in $(jobs -p); do wait $waited || status=$?; done
    exit $status
  }
  trap pleat_report EXIT
  eval "set --; $1"' bash "$1" 8<&-
printf '\0exit %s\0' $? >&REPORT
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
_SHELLS_OWN = {"_", "PWD", "OLDPWD", "SHLVL", "PS1", "PS2", "PLEAT_PREAMBLE", "PLEAT_EXPORTS"}
_END_OF_PREAMBLE = b"\0\1\0"
DEFAULT_SECONDS = 120
MAX_SECONDS = 3600
LOOK_SECONDS = 0.2
EXPORTS_LIMIT = 100_000  # bytes; Linux takes no longer variable


@dataclass(frozen=True)
class Restrictions:
    """What the sandbox is to keep one command from, beside what it keeps every command from."""

    read_only: Sequence[Path] = ()
    unreadable: Sequence[Path] = ()


@dataclass(frozen=True)
class ThrownAway:
    """Writes that seemed to succeed in the sandbox, and were not kept."""

    notes: Sequence[str] = ()
    is_failure: bool = False
    caveats: Sequence[str] = ()  # on writes that were kept where only commands see them


@dataclass(frozen=True)
class Enclosure:
    """What confines one command. The default confines nothing."""

    prefix: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    thrown_away: Callable[[], ThrownAway] = ThrownAway  # to ask once the command has returned
    close: Callable[[], None] = lambda: None  # to call once all of it has ended


Enclose = Callable[[str, Path, Restrictions], Enclosure]  # given a command and its directory
Withhold = Callable[[str, str], str]  # Given a command and its output, it returns what may be shown of that.


@dataclass
class Preamble:
    """What a project sets for each command. It takes effect inside the sandbox, and for no command that leaves it."""

    variables: dict[str, str] = field(default_factory=dict)
    scripts: dict[str, str] = field(default_factory=dict)  # by the hook that wrote each

    @property
    def script(self) -> str:
        return "\n".join([build_export_script(self.variables), *self.scripts.values()]).strip()


def build_export_script(variables: Mapping[str, str | None]) -> str:
    """Return a shell script that exports these variables, and unsets those that are None."""
    return "\n".join(
        f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}" for name, value in variables.items()
    )


class CommandProxy(Protocol):
    """A sandboxed command's way to the network."""

    @property
    def variables(self) -> dict[str, str]: ...

    @property
    def is_asking(self) -> bool: ...

    def take_refusals(self) -> list[str]: ...


Process = subprocess.Popen[bytes]


class WriteWatch(Protocol):
    """What observes the writes of a sandboxed command."""

    def spawn(self, start: Callable[[], Process]) -> Process: ...

    @property
    def is_asking(self) -> bool: ...

    def take_notes(self) -> list[str]: ...

    def guard_repository(self) -> None: ...

    def close(self) -> None: ...


class Job:
    """One command, with whatever it leaves running."""

    def __init__(
        self,
        command: str,
        enclosure: Enclosure,
        cwd: Path,
        environment: dict[str, str],
        withhold: Withhold,
        watch: WriteWatch | None,
    ) -> None:
        self._withhold = withhold
        self.enclosure = enclosure
        self.command, self.output = command, Capture()
        self.returned, self.ended = asyncio.Event(), asyncio.Event()  # its shell is done; all of it is done
        self.first_variables = environment  # those that the command itself started with
        self.started = time.time()
        self._recent = Capture(16_000)  # Unlike `output`, this is never emptied.
        self.watch = watch
        self.on_end = [enclosure.close, watch.close] if watch else [enclosure.close]
        self.proxy: CommandProxy | None = None
        self.end_is_known = False  # The model has been told that it has ended.
        self.has_overrun = False  # It was meant to end, and went on past its timeout.
        self.was_read = False  # by the job tool
        self._was_stopped = False
        self._report = b""
        self._output_pipe, output_end = os.pipe()
        self._report_pipe, report_end = os.pipe()
        # Scripts redirect the low descriptors freely, so the report goes above them.
        report = fcntl.fcntl(report_end, fcntl.F_DUPFD_CLOEXEC, 100)
        try:
            start: Callable[[], Any] = functools.partial(
                subprocess.Popen,
                [
                    *enclosure.prefix,
                    programs.locate("bash"),
                    "-c",
                    _WRAPPER.replace("REPORT", str(report)),
                    "bash",
                    command,
                ],
                cwd=cwd,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=output_end,
                stderr=output_end,
                pass_fds=[report],
                start_new_session=True,  # with no terminal, a password prompt fails at once
            )
            self._process = watch.spawn(start) if watch else start()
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
    def process_group(self) -> int:
        return self._process.pid

    @property
    def is_asking(self) -> bool:
        """Whether it waits for the user to allow a host, or the loss of a large file."""
        return any(each.is_asking for each in (self.proxy, self.watch) if each)

    @property
    def status(self) -> int | None:
        """The exit status of the command itself. It is None while that runs, and if it was killed."""
        return next(iter(self._statuses), None)

    @property
    def state(self) -> str:
        """How all of it stands, with what it left in the background."""
        if not self.ended.is_set():
            return "running"
        return "stopped" if self._was_stopped or not self._statuses else f"exit {self._statuses[-1]}"

    @property
    def _statuses(self) -> list[int]:
        return [int(status) for status in re.findall(rb"\0exit (\d+)\0", self._report[-32:])]

    @property
    def last_directory(self) -> str:
        return os.fsdecode(self._report.split(b"\0")[0])

    @property
    def last_variables(self) -> dict[str, str] | None:
        """Those that were exported as its shell ended. None if it ended with no report, as after `exec`."""
        report, complete, _ = self._report.rpartition(b"\0\0\0")
        return _parse_variables(report.partition(b"\0")[2]) if complete else None

    def take_output(self) -> str:
        """Return what the job has printed since the last call."""
        if not self.ended.is_set():
            self._read_output()
        taken, self.output = self.output, Capture()
        return self._withhold(self.command, taken.text())

    def read_recent_output(self) -> str:
        """Return the start and the end of all that the job has printed, whether or not it was taken."""
        return self._withhold(self.command, self._recent.text()).rstrip()

    def add_note(self, note: str) -> None:
        if not note:
            return
        for capture in (self.output, self._recent):
            capture.add(f"\n[{note}]".encode())

    def stop_when_too_old(self) -> None:
        """Have the job stopped after an hour, unless it serves a port. A hung command must not run all night."""

        def stop_unless_serving() -> None:
            if not self.ended.is_set() and not serves_a_port(self.process_group):
                self.add_note("stopped at the limit of an hour")
                self.stop()

        self.on_end.append(self._loop.call_later(self.started + MAX_SECONDS - time.time(), stop_unless_serving).cancel)

    def stop_when(self, condition: Callable[[], bool], note: str) -> None:
        """Poll `condition` while the job runs. Once it holds, add `note` to the output and stop the job."""
        if self.ended.is_set():
            return
        if condition():
            self.add_note(note)
            self.stop()
        else:
            self._loop.call_later(LOOK_SECONDS, self.stop_when, condition, note)

    def stop(self) -> None:
        if not self.ended.is_set():
            self._was_stopped = True
            self._finish()

    def _finish(self) -> None:
        """Kill what is left of the job, close its pipes, mark it as ended and run its `on_end` callbacks."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        self._read_output()
        for pipe in (self._output_pipe, self._report_pipe):
            self._loop.remove_reader(pipe)
            os.close(pipe)
        self.returned.set()
        self.ended.set()
        for callback in self.on_end:
            callback()

    def _read_output(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(32):  # empties any pipe, yet lets the screen run beside `yes`
                if not (data := os.read(self._output_pipe, 1 << 16)):
                    self._loop.remove_reader(self._output_pipe)
                    return
                self.output.add(data)
                self._recent.add(data)

    def _read_report(self) -> None:
        """Read from the report pipe, which tells when the command has returned and when all of it has ended."""
        data = os.read(self._report_pipe, 1 << 16)
        self._report = (self._report + data)[-(4 << 20) :]
        if _END_OF_PREAMBLE in self._report:
            printed, _, self._report = self._report.partition(_END_OF_PREAMBLE)
            self.first_variables = _parse_variables(printed)
        if not data:
            self._finish()
        elif self.status is not None:
            self.returned.set()


def _parse_variables(printed: bytes) -> dict[str, str]:
    """Return the variables in the output of `env -0`."""
    pairs = (os.fsdecode(pair).partition("=") for pair in printed.split(b"\0"))
    return {name: value for name, _, value in pairs}


class Shell:
    """One agent's working directory, exported variables and background jobs."""

    def __init__(
        self,
        root: Path,
        environment: dict[str, str],
        enclose: Enclose,
        withhold: Withhold = lambda command, output: output,
        on_job_end: Callable[[int, Job], None] | None = None,
        preamble: Preamble | None = None,
    ) -> None:
        """With no `on_job_end`, nobody would hear from a job. Then a command that passes its timeout is stopped."""
        self._withhold = withhold
        self.root = root
        self._preamble = preamble or Preamble()
        self._enclose = enclose
        self.environment = environment
        self.cwd = root
        self.jobs: list[Job] = []
        self._on_job_end = on_job_end
        self.lets_commands_overrun = bool(on_job_end)
        self.ends_with_the_turn = False  # as under -p, and for a subagent
        self.in_foreground: set[Job] = set()  # A call waits for each, until it is taken out.
        self.restrictions = Restrictions()  # for the next command in the sandbox
        self.watch: WriteWatch | None = None  # for the next command alone
        self.guarding: dict[str, str] = {}  # variables with which commands ask before they push
        self.unless_watched: dict[str, str] = {}  # variables for a command whose writes cannot be seen
        self.exposes_statuses = False  # A check must not hide its failure behind `| tail`.
        self.exported: dict[str, str | None] = {}  # A variable that was unset is None.

    @property
    def exports(self) -> str:
        """A script that sets the variables as earlier commands left them.

        It runs inside the sandbox. In the environment, a variable such as LD_PRELOAD would act on the sandbox itself.
        """
        return build_export_script(self.exported)

    @property
    def state(self) -> tuple[str, ...]:
        """The names of the variables that are not as in a new shell. PWD stands for the directory."""
        if self.cwd == self.root:
            return tuple(self.exported)
        return (*self.exported, "PWD")

    def copy_without_exports(self) -> "Shell":
        """Return a shell with no exported variables, which has this one's directory and shares its jobs."""
        other = copy.copy(self)
        other.exported = {}
        return other

    def carry_over(self, job: Job) -> None:
        """Keep the variables that a command has exported or unset."""
        if not (after := job.last_variables):
            return
        earlier, before = self.exported, job.first_variables
        names = (name for name in sorted({*before, *after} - _SHELLS_OWN) if re.fullmatch(r"\w+", name))
        self.exported = {name: after.get(name) for name in names if after.get(name) != before.get(name)}
        if len(self.exports.encode(errors="replace")) > EXPORTS_LIMIT:
            self.exported = earlier

    def start(self, command: str, confined: bool, proxy: CommandProxy | None = None) -> Job:
        """Start a command as a job in this shell's directory, inside the sandbox if it is `confined`."""
        if not self.cwd.is_dir():
            self.cwd = self.root
        enclosure = self._enclose(command, self.cwd, self.restrictions) if confined else Enclosure()
        preamble = self._preamble.script if confined else ""
        own = {"PWD": str(self.cwd), "PLEAT_PREAMBLE": preamble, "PLEAT_EXPORTS": self._build_guarded_exports()}
        variables = {**enclosure.variables, **(proxy.variables if proxy else {})}
        watch, self.watch = self.watch, None
        environment = {**self.environment, **_UNATTENDED, **self.guarding, **variables, **own}
        if not (watch and confined):
            environment |= self.unless_watched
        script = pipelines.expose_statuses(command) if self.exposes_statuses else command
        job = Job(script, enclosure, self.cwd, environment, self._withhold, watch if confined else None)
        job.proxy = proxy
        return job

    def _build_guarded_exports(self) -> str:
        """Return `exports`, in which the folder that `guarding` puts first on the PATH is still first."""
        first, exported = self.guarding.get("PATH", "").partition(os.pathsep)[0], self.exported.get("PATH")
        if not first or not exported or exported.startswith(first):
            return self.exports
        return build_export_script({**self.exported, "PATH": f"{first}{os.pathsep}{exported}"})

    def keep(self, job: Job) -> int:
        """Let a job go on in the background, and return its number."""
        self.jobs.append(job)
        number = len(self.jobs)
        if self._on_job_end:
            job.on_end.append(functools.partial(self._on_job_end, number, job))
        return number

    @property
    def running_jobs(self) -> list[Job]:
        return [job for job in self.jobs if not job.ended.is_set()]

    async def wait_for_overruns(self) -> bool:
        """Wait for each command that has overrun and serves no port. Returns whether one has ended unheard of."""
        overruns = [job for job in self.jobs if job.has_overrun and not job.end_is_known]
        for job in overruns:
            while not job.ended.is_set() and not await asyncio.to_thread(serves_a_port, job.process_group):
                await wait_for_event(job.ended, 1)
        return any(job.ended.is_set() for job in overruns)

    def close(self) -> None:
        for job in self.jobs:
            job.stop()


async def wait_for_event(event: asyncio.Event, seconds: float) -> bool:
    """Wait for an event for at most `seconds`, and return whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
