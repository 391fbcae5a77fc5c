"""A long run under random server faults, interrupts and `kill -9`: python tests/soak.py [STEPS] [SEED]"""

import asyncio
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

from helpers import Project, running, until
from pleat.context.context import Context
from pleat.transcript import storage
from server import Server, Step


def soak(project, count, seed, stop_every):
    chance, server, marker = random.Random(seed), project.server, f"sleep 300.{os.getpid()}"
    project.window(16_000).set(permissions={"sandbox": "auto"}, agent_loop={"max_iterations": 10**6})
    hooked = project.root.parent / "hooked"
    project.set(hooks={"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": f"cat >> {hooked}"}]}]})
    fetch = f"import urllib.request as u; print('fetched', u.urlopen('{server.url}/models').status)"
    reads, stops, process = project.reads(40), Counter(), None
    answered = set()  # the commands whose result the server has been sent

    def stop_soon(how, delay):
        def stop(target=process):
            stops[how.name] += 1
            target.send_signal(how)

        threading.Timer(delay, stop).start()

    def before(stop):
        request = server.served[-1]
        answered.update(line for result in request.results for line in result.split("\n") if line.startswith("ran-"))
        del server.served[:-1]
        if stop:
            stop_soon(*stop)

    for n in range(count):
        command = f"echo ran-{n} | tee -a log" + f"; {marker} &" * (chance.random() < 0.03)
        if n % 40 == 7:
            command = f'no_proxy= NO_PROXY= {sys.executable} -c "{fetch}"; {command}'
        calls = chance.choice(
            [[("bash", {"command": command})], chance.choice(reads).calls, chance.choice(reads).calls * 2]
        )
        faults = [chance.choice([429, 500, "cut", "error", "garbage"])] * (chance.random() < 0.02)
        stop = (
            (chance.choice([signal.SIGKILL, signal.SIGINT]), chance.random() * 0.2)
            if n % stop_every == stop_every // 2
            else None
        )
        calls = calls + [("compact", {})] * (chance.random() < 0.01)
        server.steps.append(
            Step(calls=calls, reasoning=f"Step {n}.", faults=faults, before=lambda stop=stop: before(stop))
        )

        if n % 50 == 49:
            server.steps.append(Step("I believe that it is done."))
    server.steps.append(Step(calls=[("write_file", {"path": "finished", "content": ""})]))

    flags = ["--until", "test -e finished"]
    process = None
    while not process or process.returncode:
        if process and not server.steps and not (project.root / "finished").exists():
            server.steps.append(Step(calls=[("write_file", {"path": "finished", "content": ""})]))
        command = project.command("--yes", *flags, "-p", "Go on.")
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        errors = process.communicate()[1]
        assert process.returncode in (0, 130, -signal.SIGKILL, -signal.SIGINT), errors[-2000:]
        flags = ["--continue"]  # The goal comes back by itself.
    (path,) = project.config.settings.context_compact.transcript_dir.glob("*.jsonl")
    branch = Context.of(storage.read(path)[0]).branch
    saved = {line for event in branch if event.type == "result" for line in event.output.text.split("\n")}
    ran = Counter((project.root / "log").read_text().split())
    assert not server.invalid and not server.overflows
    assert answered and answered <= saved, "a finished step was lost"
    assert max(ran.values()) == 1, "a command ran twice"
    assert all(name in hooked.read_text() for name in ran), "a command ran without its hook"
    assert "fetched 200" in saved, "nothing came through the proxy"
    goal = Context.of(branch).goal
    assert goal.state == "met" and goal.checks > 1, "the goal was lost"
    asyncio.run(until(lambda: not running(marker)))
    return {
        **stops,
        "checks": goal.checks,
        "commands": len(ran),
        "compactions": sum(event.type == "compaction" for event in branch),
    }


if __name__ == "__main__":
    steps, seed = (int(sys.argv[n]) if sys.argv[n:] else default for n, default in ((1, 10_000), (2, 1)))
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        os.environ["HOME"] = folder
        print(soak(Project(Path(folder), server), steps, seed, stop_every=400))
