import json
import re
from pathlib import Path

import pytest

from helpers import KEY, lines_with, slash
from pleat.config import loading, trust
from pleat.config.loading import load
from pleat.config.schema import Settings
from pleat.config.trust import Untrusted
from pleat.errors import UsageError
from server import Server, call


def write(file, content):
    (file := Path(file)).parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return file


TYPED = '// mine\r\n{\r\n\r\n "llm": {"model": "模型", /* fast */ "base_url": "http://127.0.0.1:1/api",},\r\n "agent_loop": {cwd: "我的 work"},\r\n}\r\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(home, encoding):
    settings = load(write("配置 dir/s.json", TYPED.encode(encoding))).settings
    assert (settings.llm.model, settings.llm.base_url) == ("模型", "http://127.0.0.1:1/api")
    assert settings.agent_loop.cwd == home.resolve() / "配置 dir/我的 work"


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ({"llm": {"modle": "x"}}, "llm.modle .*not a setting.* mode"),
        ({"llm": {"modle": "x"}}, r"llm.modle .* model\b"),
        ({"lm": {"model": "x"}}, r"\blm .*not a setting.* llm\b"),
        ({"lm": {}}, r"\blm .*not a setting"),
        ({"llm": {"cwd": "x"}}, "llm.cwd .*another section"),
        ({"llm": {"api_key": "${NOT_SET}"}}, r"llm.api_key needs \$\{NOT_SET\}"),
        ({"llm": {"base_url": "localhost:8080"}}, "starts with http"),
        ({"llm": {"provider": "opnai"}}, "should be one of"),
        ({"llm": "gpt"}, "llm should be a valid dictionary"),
        ({"llm": {"model": {"name": "x"}}}, "llm.model should be a valid string"),
        ({"context_compact": {"threshold_tokens": -1}}, 'threshold_tokens .*positive.*whole.*"auto"'),
        ({"context_compact": {"keep_recent_tool_results": True}}, "keep_recent_tool_results should be"),
        ({"context_compact": {"protected_patterns": ["("]}}, "protected_patterns .*regular expression"),
        ({"permissions": {"deny": ["git push"]}}, "but a rule is"),
        ({"mcp_servers": {"a": {"args": []}}}, "command or url"),
        (b'{\n"llm": {"model" "x"}}', "not valid JSON: line 2"),
        (b'{\n"llm": {"model": "caf\xe9"}}', "not valid UTF-8 at line 2"),
        (b"[]", "one JSON object"),
        (b" " * 300_000, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(content, told):
    with pytest.raises(UsageError, match=told) as raised:
        load(write("s.json", content))
    assert "s.json" in str(raised.value)


def test_later_wins_and_rules_add_up(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    write(
        loading.get_user_file(),
        {"llm": {"model": "user", "max_retries": 1, "timeout_seconds": 1}, "permissions": {"deny": ["glob"]}},
    )
    trust.grant(
        write(
            "settings.json", {"llm": {"model": "project", "max_retries": 2}, "permissions": {"deny": ["grep"]}}
        ).resolve()
    )
    config = load(write("named.json", {"llm": {"model": "named"}}))
    llm = config.settings.llm
    assert (llm.base_url, llm.timeout_seconds, llm.max_retries, llm.model) == ("http://127.0.0.1:1/v1", 1, 2, "named")
    assert config.settings.permissions.deny == ("glob", "grep")
    assert config.sources["llm.base_url"] == "the environment"
    assert load(Path("named.json"), flags={"llm": {"model": "flag"}}).settings.llm.model == "flag"


def test_a_projects_file_counts_only_while_it_is_trusted():
    write("settings.json", {"editor.tabSize": 2})
    assert not load().files
    file = write("settings.json", {"llm": {"model": "a"}}).resolve()
    with pytest.raises(Untrusted, match="pleat trust"):
        load()
    assert load(Path("settings.json")).settings.llm.model == "a"
    trust.grant(file)
    assert load().settings.llm.model == "a"
    write(file, {"llm": {"model": "b"}})
    with pytest.raises(Untrusted):
        load()


ELSEWHERE = "https://gateway.example/v1"


@pytest.mark.parametrize(
    ("environment", "user", "named", "expected"),
    [
        ({"OPENAI_API_KEY": KEY}, {}, {}, ("openai", "https://api.openai.com/v1", KEY)),
        ({"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": ELSEWHERE}, {}, {}, ("openai-compatible", ELSEWHERE, KEY)),
        ({"OPENAI_API_KEY": KEY}, {}, {"base_url": ELSEWHERE}, ("openai-compatible", ELSEWHERE, "")),
        (
            {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": ELSEWHERE},
            {},
            {"base_url": "https://api.openai.com/v1"},
            ("openai", "https://api.openai.com/v1", ""),
        ),
        ({"OPENAI_API_KEY": KEY}, {}, {"provider": "deepseek"}, ("deepseek", "https://api.deepseek.com", "")),
        ({"ANTHROPIC_API_KEY": KEY}, {}, {"provider": "anthropic"}, ("anthropic", "https://api.anthropic.com", KEY)),
        (
            {"ANTHROPIC_API_KEY": KEY},
            {},
            {"provider": "anthropic", "base_url": ELSEWHERE},
            ("anthropic", ELSEWHERE, ""),
        ),
        (
            {"GROQ_API_KEY": KEY},
            {},
            {"provider": "openai-compatible", "base_url": "https://api.groq.com/openai/v1"},
            ("groq", "https://api.groq.com/openai/v1", KEY),
        ),
        ({}, {"provider": "groq", "api_key": KEY}, {"base_url": ELSEWHERE}, ("openai-compatible", ELSEWHERE, "")),
        (
            {},
            {"provider": "groq", "api_key": KEY},
            {"base_url": "https://api.groq.com/openai/v1"},
            ("groq", "https://api.groq.com/openai/v1", KEY),
        ),
        ({}, {"base_url": ELSEWHERE, "api_key": KEY}, {"model": "m"}, ("openai-compatible", ELSEWHERE, KEY)),
    ],
)
def test_a_key_goes_only_where_it_belongs(monkeypatch, environment, user, named, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    write(loading.get_user_file(), {"llm": user})
    llm = load(write("s.json", {"llm": named})).settings.llm
    assert (llm.provider, llm.base_url, llm.api_key) == expected


@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic"])
async def test_no_sdk_sends_a_key_of_its_own_finding(project, server, monkeypatch, provider):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, KEY)
    await project.set(llm={"provider": provider, "api_key": ""}).run()
    assert KEY not in str(server.last.headers)


def test_a_profile_is_a_whole_endpoint_and_only_its_own_variables_matter(monkeypatch):
    monkeypatch.setenv("WORK_KEY", KEY)
    profiles = {
        "work": {"base_url": ELSEWHERE, "api_key": "${WORK_KEY}", "model": "w"},
        "idle": {"api_key": "${NOT_SET}"},
    }
    file = write("s.json", {"llm": {"provider": "ollama", "context_window": 4096}, "profiles": profiles})
    llm = load(file, "work").settings.llm
    assert (llm.provider, llm.api_key, llm.context_window) == ("openai-compatible", KEY, None)
    assert KEY in load(file).secrets
    with pytest.raises(UsageError, match="Profiles: work, idle"):
        load(file, "wrok")


def test_only_secrets_are_taken_for_secrets(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", KEY)
    env = {
        "KEY_FILE": "${HOME}/k.json",
        "KEYCLOAK_URL": "http://localhost:8080",
        "SSH_KEY": "${HOME}/id",
        "DB_PASSWORD": "hunter2-hunter2",
    }
    config = load(
        write("s.json", {"mcp_servers": {"a": {"command": "x", "args": ["--auth=${SOME_TOKEN}"], "env": env}}})
    )
    assert config.secrets == {KEY, "hunter2-hunter2"}


@pytest.mark.slow
def test_a_rules_file_that_does_not_decode_is_refused_by_name(project):
    project.put("AGENTS.md", "不要改 vendor".encode("gbk"))
    done = project.cli("-p", "Go.")
    assert done.returncode == 2
    assert lines_with(done.stderr, "AGENTS.md", "UTF-8", "line 1")


@pytest.mark.slow
async def test_a_models_settings_follow_it_through_every_change_of_model(project, server):
    with Server() as home:
        prices = {"input": 1, "output": 2}
        project.set(llm={"context_window": 50_000, "prices": prices}, context_compact={"summary_model": "small"})
        project.set(profiles={"home": {"base_url": home.url, "model": "mine"}})
        async with project.session() as session:
            for name in ("other", "scripted"):
                await slash(session, f"/model {name}")
            assert (session.context.setup.window, session.context.setup.prices.output) == (50_000, 2)
            await slash(session, "/model home")
            home.steps = [*project.reads(1), call("compact")]
            await slash(session, "/new")
            await session.send("Go.")
    assert [request.body["model"] for request in home.summaries] == ["mine"]


@pytest.mark.slow
async def test_writing_out_every_default_changes_nothing(project, server):
    async def requests():
        server.served.clear()
        await project.run(*project.reads(24, 3000), call("compact"))
        return [re.sub(r"transcript_\w+-\w+", "", request.text) for request in server.served]

    project.window(32_000).reads(24, 3000)
    left_out, defaults = await requests(), Settings().model_dump(mode="json")
    project.set(**{name: defaults[name] | project.settings.get(name, {}) for name in defaults})
    assert await requests() == left_out


@pytest.mark.parametrize("written", [{}, {"provider": "auto"}])
def test_the_address_picks_the_provider_unless_one_is_named(project, written):
    project.settings["llm"] = {"base_url": "https://api.openai.com/v1", "model": "m", **written}
    assert project.set().config.settings.llm.provider == "openai"
