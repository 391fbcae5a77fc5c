"""Servers that the SDK would not let one write, by hand."""

import json
import re
import sys

import pytest

from helpers import KEY
from pleat.config.schema import McpServer
from pleat.extensions.mcp import schemas, servers, sign_in
from server import call

SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    given, reply = request.get("params", {}), {"error": {"code": -32000, "message": "It is broken"}}
    match request["method"]:
        case "initialize":
            about = {"capabilities": {"tools": {}, "prompts": {}}, "serverInfo": {"name": "odd", "version": "1"}}
            reply = {"result": {"protocolVersion": given["protocolVersion"], **about}}
        case "tools/list":
            reply = {"result": {"tools": [{"name": "fail", "inputSchema": {"type": "object"}}]}}
        case "ping":
            reply = {"result": {}}
        case "tools/call":
            print(os.getpid(), os.environ.get("AWS_PROFILE"), os.environ.get("MY_KEY"), file=open("calls", "a"), flush=True)
            reply["error"]["message"] = given["arguments"]["say"]
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(servers, "FIRST_WAIT", 60)


async def test_an_error_is_an_error_once_and_a_server_has_the_users_environment(project, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.setenv("MY_KEY", KEY)
    project.set(mcp_servers={"odd": {"command": sys.executable, "args": ["-c", SERVER]}})
    errors = ["Issue 12 is closed", "session not found"]
    told = await project.run(*(call("mcp__odd__fail", say=error) for error in errors))
    for result, error in zip(told, errors, strict=True):
        assert re.fullmatch(rf"Error: .*\bodd\b.*: {error}", result)
    first, second = (project.root / "calls").read_text().splitlines()
    assert first == second
    assert first.endswith(" work None")


async def test_a_helper_gives_the_headers(project, server):
    seen = []
    server.posted["/mcp"] = lambda body, headers: seen.append(headers["authorization"]) or (500, ["{}"])
    helper = """printf '{"Authorization": "Bearer %s"}' "$CLAUDE_CODE_MCP_SERVER_NAME" """
    await project.set(mcp_servers={"far": {"url": server.url[:-2] + "mcp", "headers_helper": helper}}).run()
    assert set(seen) == {"Bearer far"}


async def test_a_client_that_was_registered_beforehand_is_used():
    settings = McpServer(url="https://a.example/mcp", oauth={"client_id": "mine", "callback_port": 8123})
    client = await sign_in.build_provider("a", settings, None, print).context.storage.get_client_info()
    assert (client.client_id, str(client.redirect_uris[0])) == ("mine", "http://localhost:8123/callback")


def test_no_valid_value_of_a_union_is_lost():
    actions = [
        {"properties": {"action": {"const": name}, "id": {"type": kind}}, "required": ["action"]}
        for name, kind in (("open", "string"), ("close", "integer"))
    ]
    level = {"oneOf": [{"const": n} for n in (1, 2, 3)]}
    plain = schemas.make_portable({"oneOf": actions, "properties": {"level": level}})
    assert plain["required"] == ["action"]
    assert plain["properties"] == {
        "action": {"type": "string", "enum": ["open", "close"]},
        "id": {"description": "Its type is string or integer."},
        "level": {"type": "integer", "description": f"One of {json.dumps([1, 2, 3])}."},
    }
