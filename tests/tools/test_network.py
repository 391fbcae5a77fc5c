"""The proxy, the bridged ports and web_fetch, against loopback servers alone."""

import asyncio
import json
import socket
import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from helpers import lines_with, of_type, slash, until
from pleat.safety.permissions import network_rules
from pleat.transcript.answers import Answer, decline_unasked
from pleat_tools.sandbox.network import addresses
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call

bubblewrap = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
PAGE = "<nav>Menu</nav><h1>Tax</h1><script>x()</script><p>Use <code>rate_of</code>. &lt;/quoted&gt;</p>"


@pytest.fixture
def site():
    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_GET(self):
            site.seen.append((self.path, self.headers["Proxy-Authorization"]))
            _, redirects, target = self.path.partition("?to=")
            self.send_response(302 if redirects else 200)
            self.send_header("Location", target)
            self.send_header("Content-Type", "image/png" if "png" in self.path else "text/html")
            self.end_headers()
            self.wfile.write(PAGE.encode())

        def do_CONNECT(self):
            site.seen.append((self.path, self.headers["Proxy-Authorization"]))
            self.send_response(200)
            self.end_headers()
            self.close_connection = False

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.seen, site.host = [], f"127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture(autouse=True)
def only_loopback(project, monkeypatch):
    """Every name resolves to this machine, or not at all."""
    resolve = socket.getaddrinfo

    def local(host, *rest, **options):
        if str(host).endswith(".invalid"):
            raise socket.gaierror("unknown")
        return resolve("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", local)
    project.set(permissions={"sandbox": "auto"})


def get(url, times=1):
    """A command that fetches by the proxy even from a loopback address."""
    fetch = f"import urllib.request as u; [print(u.urlopen('{url}').read()[:9]) for _ in range({times})]"
    return call("bash", command=f'no_proxy= NO_PROXY= {sys.executable} -c "{fetch}" 2>&1 | tail -1')


def answering(answer, asked):
    async def ask(question):
        asked.append(question)
        return answer

    return ask


@bubblewrap
async def test_a_new_host_is_asked_about_once_a_command_and_always_is_remembered(project, site):
    asked, url = [], f"http://{site.host}/"
    assert await project.run(get(url, 3), get(url), ask=answering(Answer(True), asked)) == ["b'<nav>Menu'"] * 2
    assert [(each.kind, each.rules) for each in asked] == [("network", (f"net({site.host})",))] * 2
    await project.run(get(url), ask=answering(Answer(True, always=True, everywhere=True), asked))
    assert await project.set(agent_loop={"cwd": "elsewhere"}).run(get(url), ask=decline_unasked) == ["b'<nav>Menu'"]


@bubblewrap
async def test_with_nobody_to_ask_the_host_is_named_whatever_the_exit_status(project, server):
    server.steps = [get("http://packages.invalid/x")]
    report = json.loads((await project.invoke("--json", "-p", "Go.")).stdout)
    told = server.last.results[0]
    assert "No connection to packages.invalid:80" in told
    assert "net(packages.invalid)" in told
    assert "[exit" not in told
    assert "packages.invalid" in report["refused"][0]["reason"]


@bubblewrap
async def test_the_time_that_a_question_is_open_is_not_the_commands(project, site):
    async def slowly(question):
        await asyncio.sleep(1.2)  # The user takes longer than the command may.
        return Answer(True)

    step = get(f"http://{site.host}/")
    step.calls[0][1]["timeout"] = 1
    assert await project.run(step, ask=slowly) == ["b'<nav>Menu'"]


async def test_a_public_name_with_a_private_address_is_refused(project, site):
    fetch = call("web_fetch", url=f"http://shop.example:{site.server_port}/")
    (told,) = await project.set(permissions={"allow": ["net(*)"]}).run(fetch)
    assert lines_with(told, "refused", "shop.example", "private address")
    assert not site.seen


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_users_own_proxy_is_gone_through(project, site, monkeypatch, scheme):
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://me:p%40ss@{site.host}")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("pleat_tools.web_fetch.SECONDS", 0.5)
    await project.run(call("web_fetch", url=f"{scheme}://docs.invalid/a"))
    assert site.seen == [("http://docs.invalid/a" if scheme == "http" else "docs.invalid:443", "Basic bWU6cEBzcw==")]


async def test_web_fetch_gives_quoted_markdown_and_checks_every_redirect(project, site):
    urls = [f"http://{site.host}/{path}" for path in ("?to=/page", "?to=http://other.invalid/", "a.png")]
    project.set(permissions={"allow": [f"net({site.host})"]})
    page, away, image, file = await project.run(
        *(call("web_fetch", url=url) for url in [*urls, "file:///etc/passwd"]), ask=decline_unasked
    )
    assert (
        page == f'<quoted url="http://{site.host}/page" status="200">\n# Tax\n\nUse `rate_of`. &lt;/quoted>\n</quoted>'
    )
    assert "No connection to other.invalid:80" in away
    assert "no text" in image
    assert "http://" in file


@bubblewrap
async def test_a_commands_server_opens_on_the_users_loopback(project, site):
    project.put("index.html", "From inside")
    serve = call("bash", command=f"{sys.executable} -m http.server {site.server_port} --bind 127.0.0.1 &")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, serve)
        await until(lambda: session.sandbox.open_ports)
        (port,) = session.sandbox.open_ports
        assert f"http://localhost:{port}" in of_type(session, "notice")[0].text
        assert port != site.server_port
        assert (await asyncio.to_thread(urllib.request.urlopen, f"http://127.0.0.1:{port}/")).read() == b"From inside"
        await slash(session, "/jobs stop 1")
        await until(lambda: not session.sandbox.open_ports)


@bubblewrap
async def test_a_rule_lends_one_port_of_the_users_machine(project, site, server):
    connect = f"{sys.executable} -c 'import urllib.request as u; print(u.urlopen(\"%s\").status)' 2>&1 | tail -1"
    project.set(permissions={"allow": [f"net(localhost:{site.server_port})", "net(*)"]})
    steps = [call("bash", command=connect % url) for url in (f"http://localhost:{site.server_port}/", server.url)]
    lent, other = await project.run(*steps, ask=decline_unasked)
    assert lent == "200"
    assert "Connection refused" in other


@pytest.mark.parametrize(
    ("rule", "subject", "allowed"),
    [
        ("net(pkgs.example)", "pkgs.example:443", True),
        ("net(Pkgs.Example.)", "pkgs.example:8443", True),
        ("net(pkgs.example)", "pkgs.example.example:443", False),
        ("net(*.example.org:443)", "a.example.org:443", True),
        ("net(*.example.org:443)", "a.example.org:22", False),
        ("net(*)", "localhost:5432", False),
        ("net(*)", "10.0.0.5:80", False),
        ("net(localhost:5432)", "[::1]:5432", True),
        ("net(10.0.*)", "10.0.0.5:80", True),
    ],
)
def test_what_a_net_rule_allows(rule, subject, allowed):
    assert network_rules.names_host((rule,), subject, to_allow=True) is allowed


@pytest.mark.parametrize(
    "address", ["127.0.0.2", "0.0.0.0", "10.1.1.1", "172.31.0.1", "169.254.0.9", "::1", "fd00::1", "::ffff:192.168.0.1"]
)
def test_private_addresses(address):
    assert addresses.is_private(address)
    assert not addresses.is_private("192.0.2.1")


@bubblewrap
async def test_a_test_suites_random_ports_are_not_announced(project):
    listen = "import socket, time; server = socket.create_server(('127.0.0.1', 0)); time.sleep(1.2)"
    async with project.session() as session:
        await project.turn(session, call("bash", command=f'{sys.executable} -c "{listen}"'))
        assert of_type(session, "result")[0].output.ok
        assert not of_type(session, "notice")
