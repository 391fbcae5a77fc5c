"""The real program in real pseudo-terminals."""

import os
import re
import shlex
import signal
import struct
import sys
import threading
import time

import pytest

from helpers import ROOT, git, lines_with, running
from pleat.config import paths
from pleat.frontends.keeping import door
from pleat.frontends.keeping.frames import Kind, encode_frame
from pleat.transcript.answers import READING_SECONDS
from screens import Terminal, wait_until
from server import Step, call

PROMPT = "Ask for anything"


def bash(command):
    return call("bash", command=command)


@pytest.mark.slow
def test_a_detached_session_keeps_its_screen_its_jobs_and_its_question(project, server, sessions):
    job, told = f"sleep 301.{os.getpid()}", project.root.parent / "told"
    project.set(hooks={"Notification": [{"hooks": [{"command": f"cat >> {told}"}]}]})
    project.set(permissions={"allow": ["bash(sleep)"]})
    server.steps = [bash(f"{job} &"), call("ask_user", question="Which port?"), Step("Serving.")]
    started = project.cli("--detach", "Start the server.")
    (listed,) = sessions.reach("waiting")
    assert started.returncode == 0
    assert f"pleat attach {listed['id']}" in started.stdout
    assert "waiting for you" in project.cli("sessions").stdout
    assert "Which port?" in told.read_text()

    with Terminal(project.command("attach"), (30, 100)) as first:
        first.shows("Start the server.", "Which port?", "1 job")
        with Terminal(project.command("attach", listed["id"][:6])) as second:
            first.shows("attached in another terminal")
            second.shows("Which port?")
            time.sleep(READING_SECONDS)
            second.type("8080\r")
            second.shows("Serving.")
            second.resize((24, 110))
            second.shows("─" * 100)
            second.type("/detach\r")
            assert second.exit_status() == first.exit_status() == 0
            assert second.is_restored
            assert first.is_restored
    assert sessions.reach("idle")
    assert running(job)
    assert "8080" in server.last.text

    assert "has ended" in project.cli("stop", listed["id"]).stdout
    assert sessions.all()[0]["state"] == "ended"
    sessions.none_is_left()
    assert not running(job)
    assert not list(paths.ensure_keepers_folder().iterdir())


@pytest.mark.slow
def test_a_client_that_ignores_hang_ups_still_leaves_with_its_terminal(project, sessions):
    project.cli("--detach", "--yes", "--until", "true", "Hello.")
    with Terminal(["sh", "-c", 'trap "" HUP; exec "$@"', "sh", *project.command("attach")]) as terminal:
        terminal.shows(PROMPT)
    assert terminal.process.returncode == 1
    assert sessions.reach("idle")


@pytest.mark.slow
def test_with_no_goal_it_ends_with_its_terminal(project, sessions):
    with Terminal(project.command("Hello.")) as terminal:
        terminal.shows("Done.")
    sessions.none_is_left()
    assert sessions.reach("ended")


@pytest.mark.slow
def test_one_that_was_started_detached_outlives_a_terminal_that_looks_at_it(project, server, sessions):
    server.steps = [bash("until test -e go; do sleep .05; done")]
    project.cli("--detach", "Hello.")
    with Terminal(project.command("attach")) as terminal:
        terminal.shows("until test")
    project.put("go", "")
    assert sessions.reach("idle")


@pytest.mark.slow
def test_an_idle_one_ends_and_attach_resumes_it_with_its_rules(project, server, sessions):
    project.set(agent_loop={"idle_minutes": 0.001}).cli("--detach", "--deny", "web_fetch", "Hello.", given="piped")
    sessions.none_is_left()
    with Terminal(project.command("attach")) as terminal:
        terminal.shows("Hello.", "attached:", "Done.")
        terminal.type("More.\r")
        wait_until(lambda: terminal.text and "More." in server.last.text)
        sessions.reach("idle")
        terminal.type("\x04")
        assert terminal.exit_status() == 0
        assert b"To go on" in terminal.received
    assert "web_fetch" not in str(server.last.body["tools"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("victims", "state"),
    [
        (["client"], "working"),
        pytest.param(["keeper"], "ended", marks=pytest.mark.slow),
        pytest.param(["session"], "ended", marks=pytest.mark.slow),
        pytest.param(["keeper", "session", "client"], "ended", marks=pytest.mark.slow),
    ],
)
def test_after_a_kill_the_list_is_true_nothing_is_left_and_it_resumes(project, server, sessions, victims, state):
    job = f"sleep 302.{os.getpid()}"
    server.steps = [bash(job)]
    line = shlex.join(project.set(permissions={"sandbox": "auto"}).command("--yes", "--until", "true", "Wait."))
    with Terminal(["sh", "-c", f"{line}; exec sleep 60"]) as terminal:
        wait_until(lambda: terminal.text and running(job))
        processes = dict(zip(["client", "keeper", "session"], sessions.processes(), strict=True))
        for victim in victims:
            os.kill(processes[victim], signal.SIGKILL)
        wait_until(lambda: terminal.is_restored)
    sessions.reach(state)
    if state == "ended":
        sessions.none_is_left()
        wait_until(lambda: not running(job))
    with Terminal(project.command("attach")) as terminal:
        terminal.shows("goal: Wait.", PROMPT)
        terminal.process.terminate()
        assert terminal.exit_status() == 0
    sessions.none_is_left()
    assert not running(job)


@pytest.mark.slow
def test_the_work_goes_on_in_the_editor_and_ctrl_z_suspends(project, server, sessions, monkeypatch):
    monkeypatch.setenv("VISUAL", 'echo EDITING; read -r line; echo "$line" >')
    is_editing = threading.Event()
    server.steps = [Step("Wait.", [("glob", {"pattern": "*"})], before=is_editing.wait), *project.reads(40, 60)]
    with Terminal(["sh", "-i"]) as terminal:
        terminal.type(shlex.join(project.command("Go.")) + "\r")
        terminal.shows("Thinking")
        terminal.type("\x07")
        terminal.shows("EDITING")
        is_editing.set()
        sessions.reach("idle")
        terminal.type("written there\r")
        terminal.shows("Done.", "│ written there")
        terminal.type("\x1a")
        terminal.shows("Stopped", "shell$")
        assert terminal.is_restored
        terminal.type("fg\r")
        terminal.shows("Done.", "│ written there")
        terminal.type(" too")
        terminal.shows("written there too")
    sessions.none_is_left()


@pytest.mark.slow
def test_a_client_that_is_frozen_holds_up_no_work(project, server, sessions):
    is_frozen = threading.Event()
    server.steps = [Step(calls=[("glob", {"pattern": "*"})], before=is_frozen.wait), *project.reads(30, 60)]
    project.cli("--detach", "Go.")
    with door.connect(*(path.name for path in paths.ensure_keepers_folder().iterdir())) as frozen:
        # One screen overfills the socket.
        frozen.sendall(encode_frame(Kind.ATTACH, struct.pack("4H", 300, 1000, 0, 0)))
        frozen.recv(1)
        is_frozen.set()
        sessions.reach("idle")


@pytest.mark.slow
def test_no_command_and_nobody_else_gets_through_the_socket(project, server, sessions):
    knock = "from pleat.frontends.keeping import door; door.connect(open('name').read())"
    is_ready = threading.Event()
    server.steps = [Step(calls=bash(f'{sys.executable} -c "{knock}"').calls, before=is_ready.wait)]
    project.set(permissions={"sandbox": "auto"}).cli("--detach", "--yes", "Go.")
    (path,) = paths.ensure_keepers_folder().iterdir()
    project.put("name", path.name)
    with door._open_connection(path.name) as stranger:
        stranger.sendall(encode_frame(Kind.PROOF, b"guess") + encode_frame(Kind.STOP))
        assert not stranger.recv(1)
    is_ready.set()
    sessions.reach("idle")
    assert re.search(r"door.py.*(FileNotFound|Permission|ConnectionRefused)Error", server.last.results[-1], re.S)
    assert paths.ensure_keepers_folder().stat().st_mode & 0o777 == 0o700


@pytest.mark.slow
def test_a_second_session_in_a_folder_is_offered_a_worktree(repository, sessions):
    repository.cli("--detach", "First.")
    (first,) = repository.config.settings.context_compact.transcript_dir.glob("transcript_*.jsonl")
    named = first.stem.rpartition("_")[2]
    assert lines_with(repository.cli("-p", "Second.").stderr, "warning:", "this folder", named)
    with Terminal(repository.command("Third.")) as terminal:
        terminal.shows(named, "This folder", "new worktree")
        terminal.type("\x1b[B\r")
        terminal.shows("Done.", "pleat-")


@pytest.mark.slow
def test_three_goals_in_three_worktrees_outlive_their_terminals_and_are_merged(repository, server, sessions):
    project, go = repository.set(permissions={"sandbox": "auto"}), threading.Event()
    first = Step(calls=[("glob", {"pattern": "*"})], before=go.wait)
    server.routes = {
        "Add tax": [first, bash("echo tax > tax; echo 'tea 2' > prices.txt")],
        "Add fee": [first, call("ask_user", question="How much?"), bash("echo fee > fee")],
        "Add tip": [first, bash("echo tip > tip; echo 'tea 3' > prices.txt")],
    }
    names = ["tax", "fee", "tip"]
    starts = (project.command("--worktree", name, "--until", f"test -e {name}", f"Add {name}.") for name in names)
    terminals = [Terminal(command) for command in starts]
    for terminal in terminals:
        terminal.shows("goal: Add", "Thinking")
        terminal.hang_up()
    go.set()
    listed = sessions.reach("idle", "waiting", "idle")
    assert {(each["branch"], each["verdict"]) for each in listed} >= {("pleat-tax", "met"), ("pleat-fee", None)}

    with Terminal(project.command("attach")) as terminal:
        terminal.shows("goal met", "waiting for you Add fee")
        terminal.type("\r")
        terminal.shows("How much?", "Type your answer")
        time.sleep(READING_SECONDS)
        terminal.type("Five.\r")
        terminal.shows("Goal met")
        terminal.type("/undo\r")
        terminal.shows("Go back to before")
        terminal.type("\r")
        terminal.shows("Removed 1 file")
        folders = {each["branch"][-3:]: each["workspace"] for each in listed}
        assert [os.path.exists(f"{folders[name]}/{name}") for name in names] == [True, False, True]  # noqa: PTH110
        terminal.type("/redo\r")
        terminal.shows("Redone")
        terminal.type("/detach\r")
        terminal.exit_status()

    server.routes["Add tip"] += [bash("echo 'tea 5' > prices.txt")]
    for name in names:
        with Terminal(project.command("attach", name)) as terminal:
            terminal.shows(f"pleat-{name}", PROMPT)
            terminal.type("/merge\r")
            terminal.shows("Since main", "m merge")
            terminal.type("m")
            if name == "tip":
                terminal.shows("has conflicts", "prices.txt")
                terminal.type("y\r")
                terminal.shows("Since main", "m merge")
                terminal.type("m")
            terminal.shows("Merged into main")
            terminal.type("\x04")
            assert terminal.exit_status() == 0
    sessions.none_is_left()
    assert git(project.root, "ls-files").split() == [".gitignore", "fee", "prices.txt", "tax", "tip"]
    assert (project.root / "prices.txt").read_text() == "tea 5\n"
    assert not git(project.root, "status", "--short")
    assert git(project.root, "worktree", "list").count("\n") == git(project.root, "branch").count("\n") == 1


@pytest.mark.slow
def test_the_readmes_job_goes_from_its_start_to_its_merge(repository, server, sessions, home, monkeypatch):
    pattern = r"(?s)## Leave it a night.*?```markdown\n(.*?)```.*?```sh\n(.*?)```"
    checklist, example = re.search(pattern, (ROOT / "README.md").read_text()).groups()
    start, board = (shlex.split(line)[1:] for line in example.splitlines())
    (home / "TODO.md").write_text(checklist)
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")  # noqa: PTH120
    server.routes = {
        words: [Step("Hm."), call("write_file", path=f"test_{name}.py", content="def test_it():\n    assert 1\n")]
        for words, name in [("Add tax", "tax"), ("Show the tax", "receipt")]
    }
    assert repository.cli(*start).returncode == 0
    assert {each["verdict"] for each in sessions.reach("idle", "idle")} == {"met"}
    with Terminal(repository.command(*board)) as terminal:
        path = [("2 sessions", "cart"), ("  1 session", "\x07"), ("m merge", "m"), ("Merged", "\x04")]
        for shown, typed in [*path, ("2 sessions · 1 for you", "\x1b")]:
            terminal.shows(shown)
            terminal.type(typed)
        assert terminal.exit_status() == 0
    assert (repository.root / "test_tax.py").exists()
    assert b"is removed" in terminal.received
    assert "merged" in repository.cli("sessions").stdout
