"""Against a real server: PLEAT_LIVE_URL=http://127.0.0.1:8080/v1 pytest -m live

PLEAT_LIVE_MODEL and PLEAT_LIVE_KEY are for servers that need them, and PLEAT_LIVE_GGUF names a file for --local.
The overflow test sends more than the window, so give the server a small one.
"""

import os
import subprocess
import sys

import httpx2
import pytest

from helpers import of_type, running, slash
from pleat.transcript.live import Delta

pytestmark = pytest.mark.live
PATHS = {"openai-compatible": "chat/completions", "openai": "responses", "anthropic": "messages"}


@pytest.fixture(params=PATHS)
def live(request, project):
    url, key = os.environ["PLEAT_LIVE_URL"], os.environ.get("PLEAT_LIVE_KEY", "")
    if httpx2.post(f"{url}/{PATHS[request.param]}", json={}, timeout=60).status_code == 404:
        pytest.skip("the server does not speak this protocol")
    model = os.environ.get("PLEAT_LIVE_MODEL", "any")
    llm = {
        "provider": request.param,
        "base_url": url,
        "api_key": key,
        "model": model,
        "context_window": None,
        "max_completion_tokens": 60,
    }
    unused = [
        "bash",
        "write_file",
        "edit_file",
        "grep",
        "glob",
        "job",
        "todo",
        "memory",
        "task",
        "compact",
    ]  # for speed
    return project.set(
        llm=llm,
        agent_loop={"max_iterations": 2},
        permissions={"deny": unused},
        context_compact={"summary_max_tokens": 300},
    )


async def test_a_stream_its_usage_and_a_summary(live):
    heard = []
    async with live.session() as session:
        session.journal.listeners.append(heard.append)
        await session.send("Name three colours.")
        reply = of_type(session, "reply")[0]
        assert len([event for event in heard if isinstance(event, Delta)]) > 1
        assert reply.text or reply.calls
        assert not reply.usage.estimated
        assert reply.usage.input > 200
        assert reply.usage.output > 0
        await slash(session, "/compact")
        assert of_type(session, "summary")[0].usage.output > 0
        assert "Name three colours." in session.context.brief.brief
        assert (await session.send("And a fourth?")).status != "failed"


async def test_a_real_overflow_teaches_the_window(live):
    async with live.session() as session:
        await session._agent.set_up()
        window = session.context.setup.window
    async with live.set(llm={"context_window": window * 10}).session() as session:
        outcome = await session.send("Say OK.\n" + "Some filler words here. " * (window // 3))
    assert outcome.status != "failed"
    assert session.context.setup.window == window


@pytest.mark.skipif("PLEAT_LIVE_GGUF" not in os.environ, reason="needs a GGUF file")
def test_local_answers_from_a_clean_home(home):
    (home / "short.json").write_text('{"llm": {"max_completion_tokens": 20}, "agent_loop": {"max_iterations": 1}}')
    command = [
        sys.executable,
        "-m",
        "pleat",
        "--settings",
        "short.json",
        "--local",
        "--model",
        os.environ["PLEAT_LIVE_GGUF"],
    ]
    done = subprocess.run([*command, "-p", "Say hello."], input="", capture_output=True, text=True, timeout=900)
    assert done.stdout.strip(), done.stderr
    assert not running(str(home))
