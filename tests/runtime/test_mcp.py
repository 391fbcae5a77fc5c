import socket
import subprocess
import sys

import pytest

from helpers import KEY, ROOT, of_type, running, slash, until
from pleat.runtime import mcp_clients
from pleat.transcript.answers import nobody_there
from server import call

SCRIPT = str(ROOT / "tests/mcp_server.py")


def stdio(extra=0, **more):
    return {"command": sys.executable, "args": [SCRIPT, str(extra)], **more}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(mcp_clients, "FIRST_WAIT", 60)


async def test_stdio_through_compactions_and_a_resume(project, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    project.window(32_000).set(mcp_servers={"calc": stdio(env={"GIVEN": "1"})})
    add = call("mcp__calc__add", a=2, b=3)
    async with project.session() as session:
        await project.turn(
            session, add, call("mcp__calc__flood"), call("mcp__calc__environment"), call("mcp__calc__add", a="x")
        )
        total, flood, names, wrong = (request.results[-1] for request in server.requests[1:])
        assert total == "5" and "[cut #" in flood and "GIVEN" in names and "MY_KEY" not in names and "valid" in wrong
        await project.turn(session, call("compact"), add, call("compact"))
        assert (await slash(session, "/mcp")).text == "calc: ready, 4 tools"
    async with project.session(session.path) as session:
        await project.turn(session, add, call("mcp__calc__die"), add)
        assert "failed" in (await slash(session, "/mcp")).text
    assert server.last.results[-3] == "5" and all("Error" in result for result in server.last.results[-2:])
    assert len({str(request.body["tools"]) for request in server.requests}) == 1


async def test_http_and_permissions(project):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, SCRIPT, "0", str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            await until(listening, 60)
            project.set(
                mcp_servers={"web": {"url": f"http://127.0.0.1:{port}/mcp"}}, permissions={"allow": ["mcp__web__a*"]}
            )
            allowed, asked = await project.run(call("mcp__web__add", a=1, b=1), call("mcp__web__die"), ask=nobody_there)
        finally:
            process.kill()
    assert allowed == "2" and "Refused" in asked


async def test_200_tools_are_found_by_search(project, server):
    await project.run()
    alone = server.last.tokens
    project.set(mcp_servers={"big": stdio(200)}, permissions={"deny": ["mcp__big__die"]})
    found, called, direct, denied = await project.run(
        call("mcp", query="topic137x"),
        call("mcp", name="mcp__big__report_137", arguments={"a": 1, "b": 2}),
        call("mcp__big__report_5", a=2, b=2),
        call("mcp", name="mcp__big__die"),
    )
    assert 0 < server.requests[1].tokens - alone < 400
    assert '"name": "mcp__big__report_137"' in found and (called, direct) == ("3", "4") and "deny rule" in denied


async def test_servers_that_are_slow_dead_or_lying_hold_nothing_up(project, monkeypatch):
    monkeypatch.setattr(mcp_clients, "FIRST_WAIT", 0.2)
    broken = {
        "slow": {"command": "sleep", "args": ["47.123"]},
        "dead": {"command": "/no/such/program"},
        "liar": {
            "command": "sh",
            "args": ["-c", "echo not json; echo '{\"result\": 1}'; cat >/dev/null"],
            "timeout_seconds": 0.5,
        },
    }
    async with project.set(mcp_servers=broken).session() as session:
        await project.turn(session)
        await until(lambda: len(of_type(session, "notice")) == 2)
        states = (await slash(session, "/mcp")).text
    assert "slow: starting" in states and "dead: failed" in states and "liar: failed" in states
    await until(lambda: not running("sleep 47.123"))
