import asyncio
import contextlib
import errno
import io
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pleat.commands import dispatch
from pleat.config import loading
from pleat.frontends import cli
from pleat.history.observing import client
from pleat.session import Session
from pleat.transcript.answers import Answer
from pleat_tools.sandbox.observing import seccomp
from server import Step, call

KEY = "sk-test-4f9a1c7e2b5d8a30"
ROOT = Path(__file__).parents[1]


async def always_yes(question):
    return Answer(True)


async def only_permits(question):
    """An undo then does what starts ticked."""
    return Answer(question.kind != "undo")


class Project:
    """A workspace and a settings file that lead to the test server."""

    def __init__(self, folder, server):
        self.root, self.server, self.file = folder / "work", server, folder / "settings.json"
        self.root.mkdir()
        self.settings = {
            "llm": {"base_url": server.url, "api_key": KEY, "model": "scripted", "context_window": 128_000},
            "agent_loop": {"cwd": "work", "max_iterations": 5000},
        }
        self.set()

    def set(self, **sections):
        for name, values in sections.items():
            self.settings[name] = {**self.settings.get(name, {}), **values}
        self.file.write_text(json.dumps(self.settings))
        return self

    def window(self, size):
        self.server.window = size
        return self.set(llm={"context_window": size})

    @property
    def config(self):
        return loading.load(self.file)

    def session(self, resume=None, ask=always_yes, **options):
        return Session(self.config, resume, ask, **options)

    def put(self, name, content):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def reads(self, count, size=2000, prefix="m"):
        """Steps that each read a new file."""
        for n in range(count):
            self.put(f"src/{prefix}{n}.py", code(f"{prefix}{n}", size))
        return [call("read_file", path=f"src/{prefix}{n}.py") for n in range(count)]

    async def turn(self, session, *steps, say="Do the work."):
        self.server.steps += [*steps, Step("Done.")]
        outcome = await (session.command(say) if dispatch.split(say) else session.send(say))
        assert outcome.status == "done", outcome
        return outcome

    async def run(self, *steps, ask=always_yes):
        """One turn in a new session. Returns what the model was told of each call."""
        async with self.session(ask=ask) as session:
            await self.turn(session, *steps)
        return self.server.last.results

    def command(self, *arguments):
        return [sys.executable, "-m", "pleat", "--settings", str(self.file), *arguments]

    async def invoke(self, *arguments):
        """The command line, without the cost of a new process."""
        return await asyncio.to_thread(invoke, "--settings", self.file, *arguments)

    def cli(self, *arguments, given=""):
        return subprocess.run(self.command(*arguments), input=given, capture_output=True, text=True, timeout=60)


@dataclass
class Invocation:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr


def invoke(*arguments):
    """Run the command line in this process, with nothing on standard input."""
    out, err, stdin = io.StringIO(), io.StringIO(), sys.stdin
    sys.stdin = io.TextIOWrapper(io.BytesIO())
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = cli.run(list(map(str, arguments)))
    except SystemExit as stop:
        status = stop.code
    finally:
        sys.stdin = stdin
    return Invocation(status, out.getvalue(), err.getvalue())


def code(name, size):
    return "".join(f"    value_{name}_{n} = compute({n}, scale)\n" for n in range(size // 30 + 1))[:size]


async def slash(session, line):
    return await session.command(line)


def of_type(session, kind):
    return [event for event in session.context.branch if event.type == kind]


def lines_with(text, *facts):
    """The lines that name all of these facts, in any order and case. A part of a longer word or number is no match."""
    patterns = [re.sub(r"^(?=\w)|(?<=\w)$", r"\\b", re.escape(fact)) for fact in facts]
    return [line for line in text.splitlines() if all(re.search(pattern, line, re.I) for pattern in patterns)]


async def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.01)


async def interrupt(work, when):
    task = asyncio.ensure_future(work)
    await until(when)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


def running(marker):
    """The processes with this text in their command line."""
    listed = subprocess.run(["ps", "-Aww", "-o", "stat=,command="], capture_output=True, text=True).stdout
    return [line for line in listed.splitlines() if marker in line and not line.startswith("Z")]


def git(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def can_observe():
    """Whether this process may have a seccomp listener. The filter stays with the thread that tries."""
    with contextlib.suppress(OSError), ThreadPoolExecutor(1) as thread:
        os.close(thread.submit(seccomp.install_filter).result())
        return True
    return False


def forbid_observing(monkeypatch):
    """As a container does."""

    def refuse():
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(seccomp, "install_filter", refuse)
    monkeypatch.setattr(client, "_works", {})


def read_tree(root):
    """Each path's mode and content, but for git's own files. It shares no code with Pleat."""
    found = {}
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(parent, name) for name in (*folders, *files)):
            content = str(path.readlink()) if path.is_symlink() else path.is_dir() or path.read_bytes()
            found[str(path.relative_to(root))] = (path.lstat().st_mode, content)
    return found
