"""Pleat's own time and memory, against a model that answers at once. Linux only.

python benchmarks/speed.py [start keeper steps resume screen sandbox proxy snapshot large install review board bill]
"""

import asyncio
import functools
import gc
import itertools
import json
import os
import pty
import re
import resource
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import termios
import threading
import time
from collections.abc import Callable
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median
from typing import Any

from harness import Project, Server, Step, call, code, git, made_up, screens

from pleat.compaction.layers import auto
from pleat.context import tokens
from pleat.history.storage.layout import Layout
from pleat.history.storage.snapshots import Snapshots
from pleat.transcript.events import Call, Reply, Result, User
from pleat.transcript.live import Delta
from pleat_tools.sandbox.back_ends.back_end import BackEnd
from pleat_tools.sandbox.back_ends.landlock import Landlock
from pleat_tools.sandbox.sandbox import Sandbox, find_best_back_end
from pleat_tools.shell.jobs import Shell
from pleat_tools.support.workspace import Workspace
from pleat_tools.tool import Output

USERS_ENVIRONMENT = dict(os.environ)  # before each benchmark gets a home of its own


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


def time_action(action: Callable[[], object]) -> float:
    """Run an action, and return the seconds that it took."""
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def read_peak_megabytes(pid: int) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


def time_until_shown(project: Any, text: bytes, *arguments: str) -> tuple[float, int]:
    """Return the seconds and the peak megabytes until the real program, in a terminal, has drawn some text."""
    ours, theirs = pty.openpty()
    began, seen = time.perf_counter(), b""
    with start_in_terminal(project.command(*arguments), theirs) as process:
        while text not in seen:
            if not select.select([ours], [], [], 20)[0]:
                process.kill()
                sys.exit(f"It never showed {text!r}: {seen[-1500:]!r}")
            seen += os.read(ours, 1 << 16)
        result = time.perf_counter() - began, read_peak_megabytes(find_descendant(process.pid))
        os.kill(find_descendant(process.pid), signal.SIGKILL)
    return result


def start_in_terminal(command: list[str], terminal: int) -> "subprocess.Popen[bytes]":
    termios.tcsetwinsize(terminal, (30, 100))
    environment = {**os.environ, "TERM": "xterm-256color"}
    return subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=terminal, env=environment)


def find_descendant(pid: int, generations: int = 2) -> int:
    """Return the id of a process's grandchild: from the client, by way of the keeper, to the session.

    A process with no keeper, such as the board, is its own.
    """
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return find_descendant(int(children[0]), generations - 1) if generations and children else pid


_ECHO = """
import os, sys, tty
from pleat.frontends import cli
if sys.argv[1] == "kept":
    cli.starting.split(is_attached=True)
tty.setraw(0)
os.write(1, b"!")
while (key := os.read(0, 1)) != b"q":
    os.write(1, key)
"""


def measure_keeper(project: Any) -> None:
    """Print what the keeper adds to the start and to a key press.

    It times a program that loads what the command line does and then echoes keys, with the keeper and without.
    """

    def press(terminal: int) -> None:
        os.write(terminal, b"a")
        os.read(terminal, 1)

    starts: dict[str, list[float]] = {"alone": [], "kept": []}
    keys: dict[str, list[float]] = {"alone": [], "kept": []}
    for how in [*starts] * 15:
        ours, theirs = pty.openpty()
        began = time.perf_counter()
        with start_in_terminal([sys.executable, "-c", _ECHO, how], theirs):
            os.read(ours, 1)
            starts[how].append(time.perf_counter() - began)
            keys[how] += (time_action(functools.partial(press, ours)) for _ in range(100))
            os.write(ours, b"q")
    start = (median(starts["kept"]) - median(starts["alone"])) * 1000
    key = (median(keys["kept"]) - median(keys["alone"])) * 1000
    print(f"the keeper adds {start:.0f} ms to the start, and {key:.2f} ms to a key press")


def measure_start(project: Any) -> None:
    """Print the time to the prompt and to the first request, and the size of that request."""
    project.set(permissions={"sandbox": "auto"}).cli("-p", "Fill the caches.")
    prompt = median(time_until_shown(project, b"for anything")[0] for _ in range(5))
    waits = []
    for _ in range(5):
        began = time.perf_counter()
        project.server.steps = [Step("Done.", before=lambda began=began: waits.append(time.perf_counter() - began))]
        project.cli("-p", "Go.")
    sdk = median(
        time_action(lambda: subprocess.run([sys.executable, "-c", "import openai"], check=True)) for _ in range(5)
    )
    print(
        f"to the prompt {prompt:.2f} s; to the first request {median(waits):.2f} s (`import openai` alone {sdk:.2f} s)"
    )
    print(f"first request {project.server.last.tokens} tokens")


def measure_steps(project: Any, count: int = 5000) -> None:
    """Print Pleat's own processor time for a step, and its memory, early and late in a long run."""
    used: list[float] = []
    peaks: dict[int, int] = {}

    def measure() -> None:
        used.append(int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e6)
        peaks[len(used)] = read_peak_megabytes(process.pid)
        project.server.served.clear()

    project.server.steps = project.reads(count, 1200)
    for step in project.server.steps:
        step.before = measure
    with subprocess.Popen(
        project.command("-p", "Read."), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        process.wait()
    for first, last in ((50, 550), (count - 501, count - 1)):
        print(f"steps {first}-{last}: {(used[last] - used[first]) / (last - first):.1f} ms a step, compaction included")
    print(f"peak {peaks[400]} MB at step 400, {peaks[count]} MB at step {count}")


async def record_session(project: Any, turns: int, size: int) -> Path:
    """Record a session of four messages a turn, compacted as it goes, and return its transcript's path."""
    async with project.session() as session:
        await session._agent.set_up()
        for n in range(turns):
            record = session.journal.record
            record(User(text=f"Question {n}: what does part {n} do?", tokens=12))
            record(Reply(calls=(Call(id=f"c{n}", name="read_file", arguments=f'{{"path": "m{n}.py"}}'),), tokens=20))
            record(Result(call_id=f"c{n}", output=Output(text=code(f"m{n}", size)), tokens=size // 4))
            record(Reply(text=f"Answer{n} is that it **computes** values:\n\n- one\n- `two`", tokens=20))
            if n % 250 == 249:
                record(auto.draft(session._agent.compactor, "A summary.", "user"))
        return Path(session.path)


def measure_resume(project: Any) -> None:
    """Print how long it takes to resume and to search sessions of 1,000 and 10,000 turns."""

    async def time_searches(path: Path) -> None:
        """Print the time to open a session, to index it, and to run each of some searches."""
        began = time.perf_counter()
        async with project.session(path) as session:
            opened, times = time.perf_counter() - began, []
            for query in ("warm", "value_m77_12", "compute", "what does part 31 do", "税费", "no_such_name"):
                began = time.perf_counter()
                await session._agent.host.recall(None, query, 0)
                times.append(time.perf_counter() - began)
        print(f"  opened in {opened:.2f} s; indexed in {times[0]:.0f} s; ms: {[round(t * 1000) for t in times[1:]]}")

    for turns in (1000, 10_000):
        path = asyncio.run(record_session(project.set(context_compact={"protected_patterns": []}), turns, 9000))
        seconds, peak = time_until_shown(project, f"Answer{turns - 1}".encode(), "--resume", str(path))
        print(f"{path.stat().st_size / 1e6:.0f} MB: on the screen in {seconds:.2f} s and {peak} MB")
        asyncio.run(time_searches(path))


def measure_screen(project: Any) -> None:
    """Print how fast the screen is with 10,000 messages, and with none."""
    from pleat.frontends.tui.app import ChatApp

    async def time_screen(path: Path | None) -> None:
        """Print the time of a key press, and the worst lag while a reply streams in."""
        app = ChatApp(project.config, path)
        async with app.run_test(size=(100, 30)) as pilot:
            await pilot.pause(4)
            began = time.thread_time()
            await pilot.press(*"typing" * 10)
            key = (time.thread_time() - began) / 60
            words = re.findall(
                r"\S+\s*",
                ("Some **words** of `prose` go on here. " * 9 + f"\n\n```python\n{code('a', 900)}\n```\n\n") * 40,
            )
            began, lag = time.perf_counter(), 0.0
            for n, word in enumerate(words[:5000]):
                await asyncio.sleep(began + n / 500 - time.perf_counter())
                lag = max(lag, time.perf_counter() - began - n / 500)
                app.session.journal.emit(Delta(word))
        print(
            f"  {'long' if path else 'empty'}: a key {key * 1000:.1f} ms; streaming lags {lag * 1000:.0f} ms at worst"
        )

    path = asyncio.run(record_session(project, 2500, 1200))
    seconds, peak = time_until_shown(project, b"Answer2499", "--resume", str(path))
    print(f"10,000 messages: on the screen in {seconds:.2f} s and {peak} MB")
    for session in (None, path):
        asyncio.run(time_screen(session))


def measure_board(project: Any) -> None:
    """Print how long the board takes to open with 200 sessions, and to search them."""
    from pleat.transcript import search, sessions, status

    first = asyncio.run(record_session(project, 100, 6000))
    for n in range(199):
        copy = first.with_name(f"{first.stem[:-8]}{n:08x}.jsonl")
        copy.write_text(first.read_text().replace("Answer99 ", f"Finding{n}x "))
        status.write(copy, status.read(first))
    opened = median(time_until_shown(project, b"200 sessions", "board")[0] for _ in range(5))
    print(f"200 sessions, {first.stat().st_size * 200 / 1e6:.0f} MB: on the screen in {opened:.2f} s")
    listings = list(sessions.list_in_project(project.config.settings))
    for query in ("finding77x", "computes", "what does part", "absent"):
        seconds = median(time_action(functools.partial(search.search, listings, query)) for _ in range(5))
        print(f"  {query!r} finds {len(search.search(listings, query))} in {seconds:.2f} s")


def measure_sandbox(project: Any) -> None:
    """Print what each back end adds to the time of a command."""

    async def time_command(kind: type[BackEnd]) -> float:
        """Return the median milliseconds of `true` under a back end."""
        for number in range(30):  # A home that has been lived in: each of these needs a mount.
            (Path.home() / f".config/tool{number}").mkdir(parents=True, exist_ok=True)
            (Path.home() / f"{'.' * (number % 2)}file{number}").touch()
        box, times = Sandbox(Workspace(project.root, Path.home() / ".cache/scratch"), kind), []
        for _ in range(40):
            began = time.perf_counter()
            await Shell(project.root, dict(os.environ), box.enclose).start("true", confined=True).ended.wait()
            times.append(time.perf_counter() - began)
        box.close()
        return median(times) * 1000

    bare = asyncio.run(time_command(BackEnd))
    kinds: list[type[BackEnd]] = [find_best_back_end(), Landlock]
    for kind in dict.fromkeys(kinds):
        print(f"{kind.name} adds {asyncio.run(time_command(kind)) - bare:.0f} ms to a command's {bare:.0f}")


def measure_proxy(project: Any) -> None:
    """Print how long curl takes for a download from this machine, through the proxy and directly."""
    (project.root / "big").write_bytes(os.urandom(100 << 20))
    handler = functools.partial(QuietFiles, directory=project.root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{site.server_port}"
        curl = f"curl -sf -o $TMPDIR/copy -w '%{{time_total}} ' http://{host}/big"
        nine_times = f"for n in $(seq 9); do {curl} || exit; done"
        direct = subprocess.check_output(["bash", "-c", nine_times], env=os.environ | {"TMPDIR": str(Path.home())})
        project.set(permissions={"sandbox": "auto", "allow": [f"net({host})"]})
        asyncio.run(project.run(call("bash", command=f"export no_proxy= NO_PROXY=; {nine_times}")))
        site.shutdown()
    through, bare = (median(map(float, times.split())) * 1000 for times in (project.server.last.results[0], direct))
    print(f"100 MB to a file: {through:.0f} ms through the proxy, {bare:.0f} ms directly, {through / bare:.2f} times")


def measure_snapshot(project: Any) -> None:
    """Print the time of the first snapshot of 50,000 files, and of later ones."""
    for n in range(50_000):
        project.put(f"package{n // 500}/part{n // 25}/file{n}.py", code(f"f{n}", 2000))
    time.sleep(2)
    snapshots, times = Snapshots(Layout(project.root), Path.home()), []
    first = time_action(snapshots.take_whole)
    for n in range(9):
        project.put("package1/part20/file500.py", str(n))
        times.append(time_action(snapshots.take_whole))
    print(f"50,000 files: the first snapshot {first:.1f} s, later ones {median(times) * 1000:.0f} ms")


def time_commands(project: Any, *commands: str) -> list[float]:
    """Return the seconds from each reply to the next request, in a run of the real program."""
    asked: list[float] = []
    project.server.steps = [*(call("bash", command=command) for command in commands), Step("Done.")]
    for step in project.server.steps:
        step.before = lambda: asked.append(time.perf_counter())
    subprocess.run(project.command("--yes", "-p", "Go."), input=b"", capture_output=True, check=True)
    assert not any("[exit" in result for result in project.server.last.results), project.server.last.results
    return [later - earlier for earlier, later in itertools.pairwise(asked)]


def measure_large(project: Any) -> None:
    """Print the time of commands in a repository of 100,000 files.

    The first snapshot of the repository is under way meanwhile.
    """
    for n in range(100_000):
        project.put(f"package{n // 500}/part{n // 25}/file{n}.py", code(f"f{n}", 500))
    for arguments in (["init"], ["add", "-A"], ["commit", "-m", "Start"]):
        git(project.root, "-c", "gc.auto=0", *arguments)
    first, *later = time_commands(project, *(f"echo {n} >> package1/part20/file500.py" for n in range(12)))
    print(f"100,000 files: the first command takes {first:.2f} s, later ones {median(later):.3f} s")


def measure_install(project: Any) -> None:
    """Print what observing writes adds to `npm install`.

    It needs npm and a registry. Each install is from npm's cache, where observation weighs most.
    """
    packages = {"typescript": "5", "eslint": "9", "jest": "29", "webpack": "5", "express": "4"}
    project.put("package.json", json.dumps({"name": "shop", "version": "1.0.0", "devDependencies": packages}))
    project.put(".gitignore", "node_modules/\n")
    git(project.root, "init")
    npm = f"npm install --no-audit --no-fund --no-update-notifier --cache {Path.home()}/.npm"
    for _ in range(2):  # An install from the lock file fetches other things than the one that wrote it.
        shutil.rmtree(project.root / "node_modules", ignore_errors=True)
        subprocess.run(npm.split(), cwd=project.root, env=USERS_ENVIRONMENT, check=True, capture_output=True)
    count = sum(len(files) for _, _, files in os.walk(project.root / "node_modules"))
    offline = f"{npm} --offline --registry {read_registry()}"
    observed, plain = [], []
    for _ in range(3):
        shutil.rmtree(project.root / "node_modules")
        observed.append(time_commands(project, "touch warm", offline)[1])
        shutil.rmtree(project.root / "node_modules")
        plain.append(asyncio.run(time_unobserved(project, offline)))
    bare, recorded = median(plain), median(observed)
    print(f"npm install of {count:,} files: {bare:.2f} s bare, {recorded:.2f} s recorded, {recorded / bare - 1:+.0%}")


def read_registry() -> str:
    return subprocess.check_output(["npm", "config", "get", "registry"], env=USERS_ENVIRONMENT, text=True).strip()


async def time_unobserved(project: Any, command: str) -> float:
    """Return the seconds that a command takes in the sandbox, with nothing observing its writes."""
    box = Sandbox(Workspace(project.root, Path.home() / ".cache/scratch"), find_best_back_end())
    shell = Shell(project.root, dict(os.environ), box.enclose)
    await shell.start("true", confined=True).ended.wait()
    began = time.perf_counter()
    job = shell.start(command, confined=True)
    await job.ended.wait()
    took = time.perf_counter() - began
    box.close()
    assert job.status == 0, job.take_output()
    return took


def measure_review(project: Any) -> None:
    """Print how long /diff takes after real edits of 300 files of 200 lines, with a test run every 20 steps."""
    for n in range(300):
        project.put(f"src/m{n}.py", code(f"m{n}", 8000))
    project.put("check.sh", "echo 1 passed")
    edits = ((f"m{step % 300}", 10 + step // 300 * 25) for step in range(1900))
    steps = [
        call("edit_file", path=f"src/{name}.py", old_text=f"_{name}_{line} =", new_text=f"_{name}_{line} +=")
        for name, line in edits
    ]
    for n in range(100):
        steps.insert(n * 20 + 10, call("bash", command=f"sh check.sh {n}"))
    for step in steps:
        step.before = project.server.served.clear

    async def measure() -> None:
        async with project.session() as session:
            await project.turn(session, *steps)
        async with screens.chat(project, resume=session.path) as (app, pilot):
            await asyncio.sleep(2)
            began = time.perf_counter()
            await screens.enter(pilot, "/diff")
            await screens.shows(app, "This session:", "src/m0.py")
            took, shown = time.perf_counter() - began, await app.session.review()
        print(f"2,000 steps, {shown.totals}, {len(shown.hunks):,} hunks: on the screen in {took:.2f} s")

    asyncio.run(measure())


def measure_bill(project: Any, count: int = 200) -> None:
    """Print the time and the memory that `pleat simulate` takes for `count` recorded days."""
    folder = Path.home() / ".claude/projects/month"
    folder.mkdir(parents=True)
    day = made_up.day(12)
    size = sum((folder / f"{n}.jsonl").write_text(made_up.recorded(day, str(n))) for n in range(count))
    took = time_action(lambda: subprocess.run(project.command("simulate"), check=True, capture_output=True))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024
    print(f"{count} files, {size / 1e6:.0f} MB: {took:.0f} s, and {peak} MB in the largest process")


BENCHMARKS = {
    "start": measure_start,
    "keeper": measure_keeper,
    "steps": measure_steps,
    "resume": measure_resume,
    "screen": measure_screen,
    "sandbox": measure_sandbox,
    "proxy": measure_proxy,
    "snapshot": measure_snapshot,
    "large": measure_large,
    "install": measure_install,
    "review": measure_review,
    "board": measure_board,
    "bill": measure_bill,
}

if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 50)  # as the command does
    tokens.load()
    for name in sys.argv[1:] or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder, Server() as server:
            os.environ["HOME"] = folder
            print(f"== {name}", flush=True)
            BENCHMARKS[name](Project(Path(folder), server))
