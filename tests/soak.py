"""A long run under server faults, interrupts, `kill -9` and lost terminals: python tests/soak.py [STEPS] [SEED]

The session is stopped again and again. It goes on by turns with no screen, and in a chat that is detached and attached.
"""

import asyncio
import contextlib
import json
import os
import queue
import random
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

from helpers import KEY, Project, running, until
from pleat.context.context import Context
from pleat.transcript import storage
from screens import Terminal, wait_until
from server import Server, Step

PLAN_LIMIT = (429, '{"error": {"code": "usage_limit_reached"}}', {"Retry-After": 1})
DETACHINGS = ("/detach", "hang-up", "client killed")


def without_a_screen(project, flags, stop_is_due):
    """Returns whether it ran to its end."""
    command = project.command("--yes", *flags, "-p", "Go on.")
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors)
        while process.poll() is None:
            if how := stop_is_due(0.1):
                process.send_signal(how)
        errors.seek(0)
        assert process.returncode in (0, 130, -signal.SIGKILL, -signal.SIGINT), errors.read()[-2000:]
    return process.returncode == 0


def in_a_chat(project, stop_is_due, chance, counts):
    """Its terminal goes and another comes, until it is time to stop. The work must go on all the while."""
    command, how = project.command("--yes", "--continue", "Go on."), None
    while not how and not (project.root / "finished").exists():
        with Terminal(command) as terminal:
            requests = project.server.attempts
            terminal.shows("goal:")
            wait_until(lambda requests=requests: terminal.text and is_ahead(project, requests), lambda: terminal.text)
            way = DETACHINGS[sum(counts[each] for each in DETACHINGS) % len(DETACHINGS)]
            if way == "/detach":
                terminal.type("/detach\r")
                assert terminal.exit_status() == 0
            elif way == "client killed":
                terminal.process.kill()
        counts[way] += 1
        command, how = project.command("attach"), stop_is_due(chance.random())
    assert processes_of(project), "the session ended with its terminal"
    if how == signal.SIGKILL:
        os.kill(max(processes_of(project)), how)
    else:
        assert project.cli("stop", json.loads(project.cli("sessions", "--json").stdout)["id"]).returncode == 0
    wait_until(lambda: not processes_of(project))


def is_ahead(project, requests):
    return project.server.attempts > requests or not project.server.steps


def processes_of(project):
    listed = subprocess.check_output(["ps", "-Aww", "-o", "pid=,stat=,command="], text=True).splitlines()
    rows = (line.split() for line in listed if f"pleat --settings {project.file}" in line)
    return [int(row[0]) for row in rows if row[1][0] != "Z"]


def soak(project, count, seed, stop_every):
    chance, server, marker = random.Random(seed), project.server, f"sleep 300.{os.getpid()}"
    project.window(16_000).set(permissions={"sandbox": "auto"}, agent_loop={"max_iterations": 10**6})
    spare = {"base_url": server.url, "api_key": KEY, "model": "spare", "context_window": 16_000}
    project.set(profiles={"spare": spare}, agent_loop={"fallback": ["spare"], "ladder": ["low", "high"]})
    hooked = project.root.parent / "hooked"
    project.set(hooks={"PreToolUse": [{"matcher": "Bash", "hooks": [{"command": f"cat >> {hooked}"}]}]})
    fetch = f"import urllib.request as u; print('fetched', u.urlopen('{server.url}/models').status)"
    reads, counts, stops = project.reads(40), Counter(), queue.Queue()
    answered = set()  # the commands whose result the server has been sent

    troubles_every = min(count // 2, 500)

    def stop_is_due(seconds):
        with contextlib.suppress(queue.Empty):
            counts[(how := stops.get(timeout=seconds)).name] += 1
            return how

    def before(stop):
        request = server.served[-1]
        results = (result.partition("<working_set")[0] for result in request.results)  # That may quote the log.
        answered.update(line for result in results for line in result.split("\n") if line.startswith("ran-"))
        del server.served[:-1]
        if stop:
            how, delay = stop
            threading.Timer(delay, stops.put, [how]).start()

    for n in range(count):
        command = f"echo ran-{n} | tee -a log" + f"; {marker} &" * (chance.random() < 0.03)
        if n % 40 == 7:
            command = f'no_proxy= NO_PROXY= {sys.executable} -c "{fetch}"; {command}'
        calls = chance.choice(
            [[("bash", {"command": command})], chance.choice(reads).calls, chance.choice(reads).calls * 2]
        )
        faults = [chance.choice([429, 500, "cut", "error", "garbage"])] * (chance.random() < 0.02)
        if n % troubles_every == troubles_every // 4:
            faults = [503] * 3  # more than are retried, so the fallback takes over
        if n % troubles_every == troubles_every * 3 // 4:
            faults = [PLAN_LIMIT] * 2  # The fallback meets it too, so the goal pauses.
        if n % 50 == 30:
            server.steps.append(Step("I was about to", finish="length"))
        stop = (
            (chance.choice([signal.SIGKILL, signal.SIGINT]), chance.random() * 0.2)
            if n % stop_every == stop_every // 2
            else None
        )
        calls = calls + [("compact", {})] * (chance.random() < 0.01)
        server.steps.append(
            Step(calls=calls, reasoning=f"Step {n}.", faults=faults, before=lambda stop=stop: before(stop))
        )

        # An answer is a seam. One comes soon after each takeover, as a stop would end the fallback with no word said.
        if n % 50 == 49 or n % troubles_every == troubles_every // 4 + 2:
            server.steps.append(Step("I believe that it is done."))
    server.steps.append(Step(calls=[("write_file", {"path": "finished", "content": ""})]))

    flags = ["--until", "test -e finished"]
    while not without_a_screen(project, flags, stop_is_due):
        flags = ["--continue"]  # The goal comes back by itself.
        if len(server.steps) > 20:
            in_a_chat(project, stop_is_due, chance, counts)
        if not server.steps and not (project.root / "finished").exists():
            server.steps.append(Step(calls=[("write_file", {"path": "finished", "content": ""})]))
    (path,) = project.config.settings.context_compact.transcript_dir.glob("*.jsonl")
    branch = Context.of(storage.read(path)[0]).branch
    saved = {line for event in branch if event.type == "result" for line in event.output.text.split("\n")}
    ran = Counter((project.root / "log").read_text().split())
    assert not server.invalid
    assert not server.overflows
    assert answered, f"finished steps were lost: {sorted(answered - saved)}"
    assert answered <= saved, f"finished steps were lost: {sorted(answered - saved)}"
    assert max(ran.values()) == 1, "a command ran twice"
    assert all(name in hooked.read_text() for name in ran), "a command ran without its hook"
    assert "fetched 200" in saved, "nothing came through the proxy"
    goal = Context.of(branch).goal
    assert goal.state == "met", "the goal was lost"
    assert goal.checks > 1, "the goal was lost"
    notices = " ".join(event.text for event in branch if event.type == "notice")
    for trouble in ("the profile spare takes over", "Going back to scripted", "The goal is paused", "from low to high"):
        assert trouble in notices, f"it never said: {trouble}"
    assert any(event.type == "reply" and event.ending == "length" for event in branch), "no reply was cut off"
    asyncio.run(until(lambda: not running(marker)))
    return {
        **counts,
        "checks": goal.checks,
        "fallbacks": notices.count("takes over"),
        "pauses": notices.count("is paused"),
        "commands": len(ran),
        "compactions": sum(event.type == "compaction" for event in branch),
    }


if __name__ == "__main__":
    steps, seed = (int(sys.argv[n]) if sys.argv[n:] else default for n, default in ((1, 10_000), (2, 1)))
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        os.environ["HOME"] = folder
        print(soak(Project(Path(folder), server), steps, seed, stop_every=400))
