"""A private registry's token reaches that registry and never the model, and an install is one question."""

import base64
import sys

import pytest

from helpers import lines_with
from pleat.transcript.answers import Answer
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call

pytestmark = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
FETCH = """\
import sys, urllib.request as u
request = u.Request(sys.argv[1], method=sys.argv[2], headers=dict(each.split(": ") for each in sys.argv[3:]))
try:
    print(u.urlopen(request).status)
except u.HTTPError as error:
    print(error.code, error.read().decode()[:80] * (error.code > 500))
"""
MAVEN = """<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0"><!-- was {token} -->
<servers><server><id>ours</id><username>me</username><password>{token}</password></server></servers>
<mirrors><mirror><id>ours</id><url>{url}/ours</url><mirrorOf>*</mirrorOf></mirror></mirrors>
<profiles><profile><properties><sonar.login>{token}</sonar.login></properties></profile></profiles></settings>"""
SET_UPS = {
    "npm": {".npmrc": "registry={url}/ours/\r\n; old: {token}\r\n//{host}/ours/:_authToken={token}\r\n"},
    "npm by password": {
        ".npmrc": "@a:registry={url}/ours\n//{host}/ours/:username=me\n//{host}/ours/:_password={encoded}"
    },
    "npm with a comment and a bad entry": {
        ".npmrc": "registry={url}/ours/\n//{host}/ours/:_authToken={token} # until June\n//old.invalid/:_password=x"
    },
    "maven by a variable": {".m2/settings.xml": MAVEN.replace("d>{token}<", "d>${{env.OURS}}<")},
    "npm in the address": {".npmrc": "registry=https://me:{token}@{host}/ours/"},
    "maven": {".m2/settings.xml": MAVEN},
    "netrc": {
        ".netrc": "machine packages.invalid login me password {token}",
        ".pip/pip.conf": "index-url = {url}/ours",
    },
    "cargo": {
        ".cargo/credentials.toml": '[registry]\ntoken = "{token}"\n[registries.ours]\ntoken = "{token}"',
        ".cargo/config.toml": '[registries.ours]\nindex = "sparse+{url}/ours/"',
    },
}


def set_up(home, registry, name):
    values = {"url": registry.url, "host": registry.host, "token": registry.token}
    for file, text in SET_UPS[name].items():
        (home / file).parent.mkdir(exist_ok=True)
        (home / file).write_text(text.format(**values, encoded=base64.b64encode(registry.token.encode()).decode()))


def fetch(url, method="GET", *headers):
    return f"{sys.executable} -I fetch.py {url} {method} {' '.join(map(repr, headers))}"


@pytest.fixture(autouse=True)
def files(project, registry):
    project.put("fetch.py", FETCH)
    (registry.folder / "ours").mkdir()
    (registry.folder / "ours/a").write_text("a package")


@pytest.mark.slow
@pytest.mark.parametrize("name", SET_UPS)
async def test_the_address_is_seen_and_the_token_is_not(project, home, registry, name, monkeypatch):
    monkeypatch.setenv("OURS", registry.token)
    set_up(home, registry, name)
    everything = f"(env -u OURS; cat {' '.join(f'~/{file}' for file in SET_UPS[name])} ~/.cache/pleat/scratch/*/registries/.npmrc) 2>&1 | rev"
    fetched, seen = await project.run(
        call("bash", command=fetch(f"{registry.url}/ours/a")), call("bash", command=everything)
    )
    assert fetched == "200"
    assert f"{registry.host}/ours"[::-1] in seen
    encoded = (base64.b64encode(f"{login}{registry.token}".encode()).decode() for login in ("", "me:"))
    assert not any(form[::-1] in seen for form in (registry.token, *encoded))


async def test_a_project_cannot_choose_who_gets_a_login(project, home, registry):
    (home / ".netrc").write_text(f"machine packages.invalid login me password {registry.token}")
    project.put("requirements.txt", f"--index-url {registry.url}/ours")
    (told,) = await project.run(call("bash", command=f"curl -fksS {registry.url}/ours/a"))
    assert lines_with(told, "tokens", "registry", "own settings")
    assert not any(login for *_, login in registry.seen)


async def test_a_sign_in_during_the_session_counts(project, home, registry):
    async with project.session() as session:
        for status in ("401", "200"):
            await project.turn(session, call("bash", command=fetch(f"{registry.url}/ours/a")))
            assert project.server.last.results[-1].strip() == status
            set_up(home, registry, "npm")


@pytest.mark.parametrize(
    "line",
    [
        "index-url = http://{}@packages.invalid/simple",
        'BUNDLE_GEMS__PACKAGES__INVALID: "me:{}"',
        "npmAuthIdent: me:{}",
        '[pypi-token]\nours = "{}"',
    ],
)
async def test_a_login_in_a_file_that_is_not_hidden_is_masked(project, home, line):
    (home / ".settings").write_text(line.format("Zq7hTw4nVb2xK"))
    (told,) = await project.run(call("bash", command="cat ~/.settings"))
    assert "Zq7hTw4nVb2xK" not in told
    assert "[redacted" in told


@pytest.mark.slow
async def test_the_token_goes_with_no_other_request(project, home, registry):
    set_up(home, registry, "npm")
    commands = [
        fetch(f"{registry.url}/ours/a", "PUT"),
        fetch(f"{registry.url}/ours-not/a"),
        fetch(f"{registry.url}/ours/%2e%2e/other"),
        fetch(f"https://files.invalid:{registry.server_port}/ours/a"),
        fetch(f"{registry.url}/ours/a", "GET", "Authorization: Bearer my-own"),
        fetch(f"{registry.url}/ours/a", "GET", "Host: tenant.invalid"),
    ]
    *refused, _ = await project.run(*(call("bash", command=command) for command in commands))
    assert [told.strip() for told in refused] == ["401"] * 5
    assert [seen for seen in registry.seen if registry.token in seen[3]] == [
        ("GET", registry.host, "/ours/a", registry.token)
    ]


async def test_the_token_is_not_sent_to_a_server_that_is_not_trusted(project, home, registry, monkeypatch):
    set_up(home, registry, "npm")
    monkeypatch.delenv("SSL_CERT_FILE")
    (told,) = await project.run(call("bash", command=fetch(f"{registry.url}/ours/a")))
    assert told.startswith("502 ")
    assert lines_with(told.splitlines()[0], "proxy", "certificate", "packages.invalid", "not trusted")
    assert not registry.seen


@pytest.mark.parametrize("denied", [False, True])
async def test_a_registrys_hosts_are_one_question_that_shows_the_command(project, registry, denied):
    store, other, asked = f"files.invalid:{registry.server_port}", f"other.invalid:{registry.server_port}", []
    project.put("uv.lock", f'source = {{ registry = "{registry.url}/ours" }}\nsdist = {{ url = "https://{store}/a" }}')
    project.set(permissions={"deny": ["net(files.invalid)"] * denied})

    async def ask(question):
        asked.append(question)
        return Answer(len(asked) == 1)

    command = "; ".join(fetch(f"https://{host}/ours/a") for host in (registry.host, store, other))
    await project.run(call("bash", command=command), ask=ask)
    together = [registry.host] if denied else [registry.host, store]
    assert [question.rules for question in asked] == [tuple(f"net({host})" for host in together), (f"net({other})",)]
    assert all(host in asked[0].title for host in together)
    assert asked[0].detail == command
    assert [host for _, host, _, _ in registry.seen] == together
