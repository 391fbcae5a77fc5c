import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from helpers import KEY, ROOT, invoke, lines_with, running, until
from pleat.config import loading
from pleat.errors import PleatError
from pleat.frontends.onboarding import local, offers
from pleat.frontends.tui import welcome
from screens import shows
from server import Step, call


async def test_the_first_run_finds_keys_and_servers(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("PLEAT_LOCAL_SERVERS", server.url)
    found = await offers.find()
    assert [offer.llm["model"] for offer in found][1:] == ["scripted", "other"]
    assert KEY not in str(found)
    loading.save_model(found[0].llm)
    assert loading.load().settings.llm.api_key == KEY


async def test_a_typed_address_is_tried_before_it_is_stored_for_the_user_alone(server):
    server.steps = [Step("Hi.", faults=[(401, '{"error": "Wrong key"}')])]
    app = welcome.Dialog(welcome.choose_model)
    async with app.run_test() as pilot:
        for first in ("Welcome", "401: Wrong key"):
            await shows(app, first)
            await pilot.press("down", "down", "enter")
            for asked, typed in (("address, such as", server.url), ("Its key", "sk-1"), ("scripted", "other")):
                await shows(app, asked)
                app.screen.query_one("Input").value = typed
                await pilot.pause()
                await pilot.press("enter")
        await until(lambda: app.return_value)
    loading.save_model(app.return_value)
    llm = loading.load().settings.llm
    assert (llm.model, llm.api_key) == ("other", "sk-1")
    assert loading.get_user_file().stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(("key", "answer"), [("y", True), ("n", False)])
async def test_the_chat_asks_before_it_trusts(project, key, answer):
    app = welcome.Dialog(lambda app: app.push_screen_wait(welcome.Trust(project.file)))
    async with app.run_test() as pilot:
        await pilot.wait_for_scheduled_animations()
        await pilot.press(*"you there", "enter", key, "enter")
    assert app.return_value is answer


def test_doctor_says_where_settings_came_from_and_shows_no_secret(project, server):
    server.steps = [call("read_file", path="README.md")]
    done = invoke(*["doctor", "--settings", str(project.file)])
    assert done.exit_code == 0
    assert f"llm.model = scripted    from {project.file}" in done.stdout
    assert KEY not in done.output
    assert all(
        f"ok    {name}" in done.stdout for name in ("key", "model", "tool call", "window", "caching", "git", "ripgrep")
    )
    server.steps = [Step(faults=[(404, json.dumps({"error": f"model not found for {KEY}"}))])]
    done = invoke(*["doctor", "--settings", str(project.file), "--model", "typo"])
    assert done.exit_code == 1
    assert lines_with(done.stdout, "server", "scripted, other")
    assert KEY not in done.output


ENGINE = f"""#!{sys.executable}
import sys, time
from http.server import ThreadingHTTPServer
sys.path.insert(0, {str(ROOT / "tests")!r})
import server
assert open(sys.argv[2]).read() == "weights"
port = int(sys.argv[sys.argv.index("--port") + 1])
server.ThreadingHTTPServer = lambda address, handler: ThreadingHTTPServer(("127.0.0.1", port), handler)
with server.Server() as engine:
    engine.pages["/health"] = {{"status": "ok"}}
    time.sleep(60)
"""


@pytest.fixture
def engine(tmp_path, monkeypatch):
    (program := tmp_path / "bin/llama-server").parent.mkdir()
    program.write_text(ENGINE)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    return program


@pytest.mark.slow
def test_local_says_the_size_downloads_serves_and_stops(project, engine, monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for name, value in {"X-Repo-Commit": "a" * 40, "ETag": '"abc"', "Content-Length": "7"}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        done = project.cli("--local", "-p", "Hello")
        hub.shutdown()
    assert (done.stdout, project.server.attempts) == ("Done.\n", 0), done.stderr
    assert lines_with(done.stderr, "downloading", "Qwen3-4B-Q4_K_M.gguf", "Qwen/Qwen3-4B-GGUF", "0 MB")
    assert not running(str(engine))


def test_an_engine_that_does_not_start_is_reported(engine, tmp_path):
    (model := tmp_path / "broken.gguf").write_text("junk")
    with pytest.raises(PleatError, match="did not start"), local.serve_model(str(model), print):
        pass
