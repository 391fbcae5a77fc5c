import asyncio
import os
import re
import sys

import pytest

from helpers import git, interrupt, lines_with, running, until
from pleat.transcript.live import ToolProgress
from pleat_tools.shell import jobs
from server import Step, call


@pytest.fixture(params=["off", "auto"], autouse=True)
def either_way(request, project):
    project.set(permissions={"sandbox": request.param})


@pytest.fixture
def nap(request):
    """A sleep that can be told from every other process."""
    return f"sleep 50.{os.getpid()}{abs(hash(request.node.name)) % 10_000}"


async def test_nothing_waits_for_a_terminal(project):
    commands = ["cat; echo read", "read -s -p Password: x < /dev/tty", "seq 99 | ${PAGER:-less} | tail -1"]
    read, password, paged = await project.run(*(call("bash", command=command, timeout=20) for command in commands))
    assert (read, paged) == ("read", "99")
    assert password.endswith("[exit 1]")


@pytest.mark.slow
async def test_a_job_goes_on_can_be_read_and_stopped_and_ends_with_the_session(project, server, nap):
    start = f"(sleep .3; echo later; {nap}) & echo started"
    async with project.session() as session:
        await project.turn(
            session, call("bash", command=start), call("job", id=1, wait=0.6), call("job", id=1, stop=True)
        )
        started, *rest = server.last.results
        assert re.fullmatch(r"started\n\[job 1 .*background.*\btold\b.*\]", started)
        assert rest == ["later\n[job 1: running]", "[job 1: stopped]"]
        await until(lambda: not running(nap))
        await project.turn(session, call("bash", command=f"nohup {nap} >/dev/null 2>&1 &"))
        assert running(nap)
    await until(lambda: not running(nap))


@pytest.mark.slow
async def test_a_command_that_passes_its_timeout_goes_on_until_an_hour_is_over_unless_it_serves(
    project, server, nap, monkeypatch
):
    monkeypatch.setattr(jobs, "MAX_SECONDS", 3)
    serve = f"sleep .3; {sys.executable} -m http.server 0 --bind 127.0.0.1"
    steps = [call("bash", command=serve, timeout=0.1), call("job", id=1, until="serving http")]
    async with project.session() as session:
        await project.turn(session, *steps, call("bash", command=f"echo so far; trap '' TERM; {nap}", timeout=0.3))
        _, serving, slow = server.last.results
        assert re.match(r"so far\n\[.*running.* 0\.3 s\]\n\[job 2 .*background", slow)
        assert "Serving HTTP" in serving
        await until(lambda: not running(nap))
        await project.turn(session)
        assert session.running_jobs == [serve]
        assert lines_with(server.last.text, "stopped", "limit", "hour")


async def test_a_job_is_not_awaited_for_a_line_that_its_start_has_shown(project, nap):
    started = call("bash", command=f"echo ready; {nap}", timeout=0.3)
    assert (await project.run(started, call("job", id=1, until="ready", wait=5)))[1] == "[job 1: running]"


async def test_a_job_cannot_arm_a_repository_that_is_made_after_it_began(project, method):
    if project.config.settings.permissions.sandbox == "off":
        pytest.skip("only the sandbox guards a repository")
    late = (
        "until test -d .git/hooks; do sleep .05; done; sleep 1; echo x > .git/hooks/pre-commit; git config core.pager x"
    )
    look = call("job", id=1, wait=20)
    look.before = lambda: git(project.root, "init")
    await project.run(call("bash", command=f"({late}) &"), look)
    assert not (project.root / ".git/hooks/pre-commit").exists()
    assert "pager" not in (project.root / ".git/config").read_text()
    facts = ["may not write"] if method == "observed" else ["stopped", "before", "repository"]
    assert lines_with(project.server.last.text, *facts)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["-p", "subagent"])
async def test_a_last_answer_waits_for_a_command_that_has_overrun(project, server, nap, by):
    slow = call("bash", command="sleep 1.5; echo whole > result", timeout=0.1)
    steps = [call("bash", command=f"{nap} &"), slow, Step("I will wait."), Step("It has ended.")]
    server.steps = steps if by == "-p" else [call("task", prompt="Go."), *steps]
    assert (await project.invoke("--yes", "-p", "Go.")).exit_code == 0
    assert (project.root / "result").read_text() == "whole\n"
    told = "\n".join(request.text for request in server.requests)
    assert lines_with(told, "job 1", "stopped when", "answer")
    assert lines_with(told, "job 2", "ended", "exit 0")


async def test_a_last_answer_does_not_wait_for_a_server(project, server):
    server.steps = [call("bash", command=f"{sys.executable} -m http.server 0", timeout=0.1)]
    assert (await asyncio.wait_for(project.invoke("--yes", "-p", "Go."), 30)).exit_code == 0


async def test_output_streams_and_an_interrupt_ends_the_group(project, server, nap):
    server.steps, heard = [call("bash", command=f"echo live; {nap} & {nap}")], []
    async with project.session() as session:
        session.journal.listeners.append(heard.append)
        await interrupt(
            session.send("Go."), lambda: any(isinstance(n, ToolProgress) and n.text == "live" for n in heard)
        )
        await until(lambda: not running(nap))


@pytest.mark.slow
async def test_a_flood_is_stopped_and_bounded(project, server):
    async with project.session() as session:
        await project.turn(session, call("bash", command="yes " + "y" * 200))
    assert lines_with(server.last.results[0], "stopped", "256 MB")
    assert session.path.stat().st_size < 5e6


async def test_output_is_clean_text(project):
    command = r"printf '\033[31mred\033[0m\033]0;title\007\n10%%\r55%%\r100%%\r\n\377ok\000\n'; echo err >&2"
    assert await project.run(call("bash", command=command)) == ["red\n100%\n\ufffdok\nerr"]


@pytest.mark.slow
async def test_the_directory_carries_over(project):
    commands = ["mkdir -p 'a b' && cd 'a b'; exit 2", "pwd", 'rmdir "$PWD"', "pwd", "exec echo replaced", "kill -9 $$"]
    moved, there, _, back, replaced, killed = await project.run(
        *(call("bash", command=command) for command in commands)
    )
    status, note = moved.splitlines()
    assert status == "[exit 2]"
    assert lines_with(note, f"{project.root}/a b", "paths", "workspace")
    assert (there, back, replaced) == (f"{project.root}/a b", str(project.root), "replaced")
    assert "[exit 137]" in killed


@pytest.mark.slow
async def test_exported_variables_and_an_activated_environment_carry_over(project, monkeypatch):
    monkeypatch.setenv("GOING", "here")
    project.put(".venv/bin/activate", f'export PATH="{project.root}/.venv/bin:$PATH"')
    project.put(".venv/bin/pytest", "#!/bin/sh\necho our own").chmod(0o755)
    commands = [
        "source .venv/bin/activate; export ODD=$'a\\n\\'b'; unset GOING",
        "exec true",
        'pytest; echo "$ODD$GOING"',
    ]
    assert (await project.run(*(call("bash", command=command) for command in commands)))[-1] == "our own\na\n'b"
