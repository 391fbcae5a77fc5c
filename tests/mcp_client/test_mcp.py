import contextlib
import json
import re
import socket
import subprocess
import sys
import urllib.request

import pytest

from helpers import KEY, ROOT, lines_with, of_type, running, slash, until
from pleat.config import paths
from pleat.extensions.mcp import schemas, servers
from pleat.models.sign_in import browser, credentials
from pleat.transcript.answers import decline_unasked
from server import call

SCRIPT = str(ROOT / "tests/mcp_server.py")


def stdio(extra=0, **more):
    return {"command": sys.executable, "args": [SCRIPT, str(extra)], **more}


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(servers, "FIRST_WAIT", 60)


@pytest.mark.slow
async def test_stdio_through_compactions_and_a_resume(project, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    project.window(32_000).set(mcp_servers={"calc": stdio(env={"GIVEN": "1"})})
    add = call("mcp__calc__add", a=2, b=3)
    async with project.session() as session:
        await project.turn(
            session, add, call("mcp__calc__flood"), call("mcp__calc__environment"), call("mcp__calc__add", a="x")
        )
        total, flood, names, wrong = (request.results[-1] for request in server.requests[1:])
        assert total == "5"
        assert "[cut #" in flood
        assert "GIVEN" in names
        assert "MY_KEY" not in names
        assert "valid" in wrong
        await project.turn(session, call("compact"), add, call("compact"))
        assert (await slash(session, "/mcp")).text == "calc: ready, 6 tools"
    async with project.session(session.path) as session:
        await project.turn(session, add, call("mcp__calc__die"), add)
    assert server.last.results[-3] == server.last.results[-1] == "5"
    assert lines_with(server.last.results[-2], "Error:", "calc", "may not", "run")
    assert len({str(request.body["tools"]) for request in server.requests}) == 1


@contextlib.asynccontextmanager
async def over_http(port):
    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, SCRIPT, "0", str(port)], stderr=subprocess.DEVNULL) as process:
        try:
            await until(listening, 60)
            yield
        finally:
            process.kill()


@pytest.mark.slow
async def test_http_permissions_and_a_restart_in_mid_session(project, server):
    port, add = browser.free_port(), call("mcp__web__add", a=1, b=1)
    project.set(
        mcp_servers={"web": {"type": "http", "url": f"http://127.0.0.1:{port}/mcp"}},
        permissions={"allow": ["mcp__web__a*"]},
    )
    async with contextlib.AsyncExitStack() as stack:
        async with over_http(port):
            session = await stack.enter_async_context(project.session(ask=decline_unasked))
            await project.turn(session, add, call("mcp__web__die"))
        async with over_http(port):
            await project.turn(session, add)
    first, asked, again = server.last.results
    assert first == again == "2"
    assert "Refused" in asked


@pytest.mark.slow
async def test_oauth_signs_in_once_and_its_tokens_are_kept_like_keys_and_refreshed(project, server, monkeypatch):
    port, add = browser.free_port(), call("mcp__web__add", a=1, b=1)
    monkeypatch.setenv("MCP_SIGN_IN", "1")
    monkeypatch.setenv("BROWSER", "a stand-in")
    monkeypatch.setattr("webbrowser.open", urllib.request.urlopen)
    project.set(mcp_servers={"web": {"url": (url := f"http://127.0.0.1:{port}/mcp")}})
    async with over_http(port):
        async with project.session() as session:
            assert "/mcp login web" in (await slash(session, "/mcp")).text
            assert "ready" in (await slash(session, "/mcp login web")).text
        first = credentials.read(f"mcp {url}")["tokens"]["access_token"]
        credentials.update(f"mcp {url}", expires=1)
        added, shown = await project.run(add, call("bash", command="cat ~/.config/pleat/credentials.json"))
    latest = credentials.read(f"mcp {url}")["tokens"]["access_token"]
    assert added == "2"
    assert latest != first
    assert latest not in shown
    assert (paths.get_config_folder() / "credentials.json").stat().st_mode & 0o777 == 0o600


async def test_content_resources_prompts_instructions_and_a_changed_list(project, server):
    async with project.set(mcp_servers={"calc": stdio(type="stdio")}).session() as session:
        steps = [
            call("mcp__calc__everything"),
            call("mcp__calc__resources"),
            call("mcp__calc__resources", uri="docs://guide"),
        ]
        await project.turn(session, *steps, call("mcp__calc__grow"), say="/mcp__calc__triage T-1 the tax rules")
        content, listed, read, _ = server.last.results
        await until(lambda: "grown" in str(session._runtime.servers.all[0].listing.tools))
        await project.turn(session)
    assert all(part in content for part in ("A caption", "audio/wav", "docs://guide", "Inline text", '{"rows": 42}'))
    assert "docs://guide" in listed
    assert "The guide's text." in read
    assert "data:image/png" in str(server.last.body)
    assert "Triage T-1, minding the tax rules." in server.last.text
    assert "small numbers" in server.last.messages[0]["text"]
    assert "mcp__calc__grown" in str(server.last.body["tools"])


def test_any_schema_becomes_a_plain_object():
    node = {
        "type": "object",
        "properties": {"child": {"$ref": "#/$defs/node"}, "size": {"type": ["integer", "null"], "enum": [1, 2]}},
    }
    either = [
        {"properties": {"id": {"const": "a"}, "tree": {"$ref": "#/$defs/node"}}, "required": ["id", "tree"]},
        {"properties": {"id": True, "tags": {"type": "array"}}, "required": ["id", "gone"]},
    ]
    plain = schemas.make_portable(
        {"$schema": "x", "$defs": {"node": node}, "oneOf": either, "additionalProperties": False}
    )
    assert not re.search(r"\$|oneOf|const|additional|null", json.dumps(plain))
    assert (plain["required"], list(plain["properties"])) == (["id"], ["id", "tree", "tags"])
    assert plain["properties"]["tags"] == {"type": "array", "items": {}}
    assert schemas.make_portable(None) == {"type": "object", "properties": {}}


@pytest.mark.slow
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
    assert '"name": "mcp__big__report_137"' in found
    assert (called, direct) == ("3", "4")
    assert "deny rule" in denied


@pytest.mark.slow
async def test_servers_that_are_slow_dead_or_lying_hold_nothing_up(project, monkeypatch):
    monkeypatch.setattr(servers, "FIRST_WAIT", 0.2)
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
    assert "slow: starting" in states
    assert "dead: failed" in states
    assert "liar: failed" in states
    await until(lambda: not running("sleep 47.123"))
