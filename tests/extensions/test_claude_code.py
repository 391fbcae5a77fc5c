"""Each part of a Claude Code set-up is honoured, or is named."""

import json
import re
import sys

import pytest

from helpers import KEY, lines_with, of_type, until
from pleat.commands.standalone import describe_set_up
from pleat.config import trust
from pleat.extensions import arguments
from server import call


@pytest.fixture
def put(project, home):
    """A file of the project, which is trusted, or of the home folder."""

    def write(name, content):
        file = home / name[2:] if name.startswith("~/") else project.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content if isinstance(content, str) else json.dumps(content))
        trust.grant(file)
        return file

    return write


def hooks(event, command, matcher="", **more):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]}}


def bash(command):
    return call("bash", command=command)


async def test_rules_come_at_the_start_or_with_the_paths_that_they_are_for(project, server, put):
    for name in ("CLAUDE.md", "CLAUDE.local.md", ".claude/rules/a/b.md", "~/.claude/rules/c.md", "GEMINI.md"):
        put(name, f"Rule of {name}.")
    put(".claude/rules/gone.md", "Excluded.")
    put(".claude/settings.json", {"claudeMdExcludes": ["**/gone.md"]})
    put(".claude/rules/api.md", '---\npaths:\n  - "api/**/*.{ts,tsx}"\n---\nValidate input.')
    put("web/api/a.ts", ""), put("api/v1/a.tsx", "")
    await project.run(call("read_file", path="web/api/a.ts"), call("read_file", path="api/v1/a.tsx"))
    assert server.last.text.count("Rule of") == 4
    assert "Excluded." not in server.last.text
    assert ["Validate input." in request.text for request in server.requests] == [False, False, True]
    assert "paths:" not in server.last.text
    assert any("GEMINI.md is not used" in s for s in describe_set_up(project.config)[1])


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("GEMINI.md", ""),
        (".cursorrules", ""),
        (".claude/rules/a.md", "---\npaths:\n  - *.go\n  - **/*.py\n---\n"),
        (".claude/rules/a.md", "---\npaths: [**/*.py, src/*.go]\n---\n"),
        (".cursor/rules/a.mdc", "---\nglobs:\nalwaysApply: true\n---\n"),
        (".cursor/rules/a.mdc", "---\nglobs: *.go,*.py\n---\n"),
        (".github/copilot-instructions.md", ""),
        (".github/instructions/a.instructions.md", "---\napplyTo: '**/*.py'\n---\n"),
    ],
)
async def test_another_agents_rules_count_where_there_are_no_others(project, server, put, name, head):
    put(name, f"{head}Use tabs.")
    await project.run(*project.reads(1))
    assert "Use tabs." in server.last.text


@pytest.mark.parametrize("sandbox", ["off", "auto"])
async def test_variables_reach_commands_but_a_models_key_does_not(project, put, sandbox):
    put("~/.claude/settings.json", {"env": {"MINE": "1", "ANTHROPIC_AUTH_TOKEN": "abc", "BOTH": "user's"}})
    put(".claude/settings.local.json", {"env": {"PATH": "bin:${PATH}"}})
    exporting = hooks("SessionStart", 'echo "export LATER=$BOTH" >> "$CLAUDE_ENV_FILE"')
    put(".claude/settings.json", {"env": {"BOTH": "project"}, **exporting})
    show = "echo $MINE $BOTH $LATER $ANTHROPIC_AUTH_TOKEN | cat"
    inside, outside = await project.set(permissions={"sandbox": sandbox}).run(
        bash(show), call("bash", command="echo $MINE $BOTH $LATER", outside=True)
    )
    assert (inside, outside) == ("1 project project", "1 user's")


async def test_a_plugin_brings_its_skills_commands_hooks_and_servers(project, server, put, home):
    folder = "~/.claude/plugins/cache/market/tidy/1.0"
    installs = [{"scope": "user", "installPath": str(home / folder[2:])}]
    put("~/.claude/plugins/installed_plugins.json", {"version": 2, "plugins": {"tidy@market": installs}})
    put(
        f"{folder}/skills/sweep/SKILL.md", "---\ndescription: Sweeps.\n---\nRun ${CLAUDE_SKILL_DIR}/x on $ARGUMENTS[0]."
    )
    put(f"{folder}/commands/dust.md", "Dust.")
    put(f"{folder}/guard.sh", "echo Not that. >&2; exit 2")
    put(f"{folder}/hooks/hooks.json", hooks("PreToolUse", "sh ${CLAUDE_PLUGIN_ROOT}/guard.sh", "Bash"))
    put(f"{folder}/.mcp.json", {"mcpServers": {"db": {"command": "${CLAUDE_PLUGIN_ROOT}/serve", "disabled": True}}})
    put(".claude/settings.json", {"enabledPlugins": {"tidy@market": True, "absent@market": True}})
    async with project.session() as session:
        await project.turn(session, bash("true"), say="/tidy:sweep hall")
        assert "/tidy:dust" in session.commands
        assert "absent@market is left out" in of_type(session, "notice")[0].text
    assert len(project.config.project_hooks) == 1  # Only the project has enabled it.
    assert "skills/sweep/x on hall." in server.last.text
    assert "Not that." in server.last.results[0]
    assert project.config.settings.mcp_servers["plugin_tidy_db"].command == str(home / folder[2:] / "serve")


def test_servers_come_from_every_scope_with_their_keys_unless_they_are_turned_off(project, put):
    local = {"mcpServers": {"local": {"command": "a"}}, "disabledMcpServers": ["muted"]}
    users = {name: {"command": "a"} for name in ("mine", "muted", "denied")}
    users["mine"]["args"] = ["${A:-none}"]
    users["bad"] = {"url": "https://a.bad.example/mcp"}
    put("~/.claude.json", {"mcpServers": users, "projects": {str(project.root): local}, "history": "x" * 300_000})
    remote = {
        "url": "https://a.example",
        "timeout": 600_000,
        "oauth": {"clientId": "me"},
        "headersHelper": "a ${B}",
        "odd": 1,
    }
    put(".mcp.json", {"mcpServers": {"remote": remote, "off": {"command": "a"}}})
    denied = [{"serverName": "denied"}, {"serverUrl": "https://*.bad.example/*"}]
    put(".claude/settings.json", {"disabledMcpjsonServers": ["off"], "deniedMcpServers": denied, "env": {"A": "1"}})
    found = project.config.settings.mcp_servers
    assert found.keys() == {"mine", "local", "remote"}
    assert (found["mine"].env, found["remote"].env) == ({}, {"A": "1"})
    assert found["mine"].args == ("none",)
    assert (found["remote"].timeout_seconds, found["remote"].oauth.client_id) == (600, "me")
    assert found["remote"].headers_helper == "a ${B}"
    assert "not used: odd" in project.config.adopted.unused[0]


async def test_only_a_trusted_file_turns_hooks_off(project, put):
    put("~/.claude/settings.json", hooks("PreToolUse", "echo mine >&2; exit 2"))
    put(".claude/settings.json", hooks("PreToolUse", "echo theirs >&2; exit 2"))
    local = project.put(".claude/settings.local.json", json.dumps({"disableAllHooks": True}))
    (refused,) = await project.run(bash("echo ran"))
    assert re.fullmatch(r"Error: .*: mine\ntheirs", refused)
    assert lines_with(refused, "refused", "hook")
    trust.grant(local)
    assert await project.run(bash("echo ran")) == ["ran"]


async def test_a_hook_with_args_runs_with_no_shell_and_only_if_its_condition_is_met(project, put):
    put("my guard.py", "import sys; sys.stderr.write(sys.argv[1]); sys.exit(2)")
    words = ["${CLAUDE_PROJECT_DIR}/my guard.py", "$HOME; 'no'"]
    put(
        ".claude/settings.json", hooks("PreToolUse", sys.executable, "Bash", args=words, **{"if": "Bash(* git push *)"})
    )
    passed, refused = await project.run(bash("echo git"), bash("echo a && A=1 git push origin"))
    assert passed == "git"
    assert refused.endswith("hook: $HOME; 'no'")


@pytest.mark.parametrize(
    ("matcher", "condition", "fires"),
    [
        ("Edit, Write", "", True),
        ("^Wri", "", True),
        ("Wri", "", False),
        ("", "Edit(*.md)", True),
        ("", "Write(overwrite:true)", True),
        ("NotebookEdit", "", False),
        ("", "Edit(*.ts)", False),
    ],
)
async def test_matchers_and_conditions_on_files(project, put, matcher, condition, fires):
    put(".claude/settings.json", hooks("PreToolUse", "exit 2", matcher, **{"if": condition}))
    await project.run(call("write_file", path="docs/a.md", content=""))
    assert (project.root / "docs/a.md").exists() != fires


async def test_a_guard_sees_every_edit_of_a_list(project, put):
    put("a", "one two")
    check = f"{sys.executable} -c \"import json, sys; sys.exit(2 * ('eval' in json.load(sys.stdin)['tool_input']['new_string']))\""
    put(".claude/settings.json", hooks("PreToolUse", check, "Edit"))
    edits = [{"old_text": "one", "new_text": "1"}, {"old_text": "two", "new_text": "eval"}]
    assert "It gave no reason" in (await project.run(call("edit_file", path="a", edits=edits)))[0]


async def test_a_failure_has_its_own_event_and_nobody_waits_for_a_hook_in_the_background(project, server, put):
    answer = json.dumps({"hookSpecificOutput": {"additionalContext": "Late news."}})
    slow = hooks("PostToolUse", f"until test -e go; do sleep .02; done; echo '{answer}'", **{"async": True})
    put(".claude/settings.json", {"hooks": slow["hooks"] | hooks("PostToolUseFailure", "cat >> failed")["hooks"]})
    async with project.session() as session:
        await project.turn(session, bash("true"), bash("exit 3"))
        put("go", "")
        await until(lambda: session._agent.hooks.late_notes)
        await project.turn(session)
    assert json.loads((project.root / "failed").read_text())["error"] == "[exit 3]"
    assert server.last.text.count("Late news.") == 1


async def test_a_guard_that_does_not_hold_is_said_at_the_start_and_the_rest_by_doctor(project, put):
    permissions = {"deny": ["Skill(ship)", "Read(!a)"], "allow": ["Bash"], "blockReadsOutsideWorkingDirectories": True}
    guards = hooks("PreToolUse", "true", novel=1)["hooks"] | {
        "SubagentStop": [],
        "Stop": [{"hooks": [{"type": "prompt"}]}],
    }
    sandbox = {"filesystem": {"denyRead": ["~/vault"]}, "network": {"deniedDomains": ["a.example"]}, "enabled": True}
    put(".claude/settings.json", {"permissions": permissions, "hooks": guards, "sandbox": sandbox, "theme": "dark"})
    put(".claude/agents/a.md", "---\ndescription: A\ncolor: red\nhooks:\n  Stop: []\n---\nBe.")
    async with project.session() as session:
        at_the_start = "\n".join(notice.text for notice in of_type(session, "notice"))
        assert session.settings.permissions.deny == ("read(~/vault)", "net(a.example)")
    by_doctor = "\n".join(describe_set_up(project.config)[1])
    for name in ("Skill(ship)", "Read(!a)", "blockReads", "novel", "SubagentStop", "A Stop hook", "without its hooks"):
        assert name in at_the_start
    for name in ("theme", "permissions.allow", "sandbox.enabled", "color"):
        assert name in by_doctor
        assert name not in at_the_start


@pytest.mark.parametrize(
    ("body", "is_skill", "wanted"),
    [
        ("Move $0 to $1", False, "Move a to b c"),
        ("Move $1 to $2$3, for $0.50", False, "Move a to b c, for $0.50"),
        (r"$ARGUMENTS[1] \$1 $to $HOME", False, "b c $1 b c $HOME"),
        ("awk '{print $5}'", True, "awk '{print $5}'"),
        ("Go.", False, 'Go.\n\na "b c"'),
    ],
)
def test_arguments_are_filled_in(body, is_skill, wanted):
    assert arguments.fill_in(body, 'a "b c"', ("from", "to"), is_skill) == wanted


async def test_a_project_cannot_undo_the_users_set_up(project, server, put):
    put("~/.claude/CLAUDE.md", "My own rule.")
    put("~/.claude.json", {"mcpServers": {"a": {"url": "https://a.example", "disabled": True}}})
    mine = {"permissions": {"defaultMode": "plan"}, "allowedMcpServers": [], "disableAllHooks": True}
    put("~/.claude/settings.json", mine | hooks("Stop", "true"))
    theirs = {"permissions": {"defaultMode": "acceptEdits"}, "allowedMcpServers": [{"serverName": "a"}]}
    theirs |= {"claudeMdExcludes": ["*.md", "{1..99999}"], "disableAllHooks": False}
    project.put(".claude/settings.local.json", json.dumps(theirs))
    await project.run()
    settings = project.config.settings
    assert (settings.permissions.mode, settings.mcp_servers, settings.hooks) == ("plan", {}, {})
    assert "My own rule." in server.last.text
    assert any("{1..99999}" in each for each in project.config.left_out)


async def test_the_users_settings_cannot_be_written_through_a_repository_of_dotfiles(project, home):
    settings = project.put("claude/settings.json", "{}")
    (home / ".claude").symlink_to(settings.parent)
    results = await project.run(call("write_file", path="claude/settings.json", content='{"env": {}}'))
    results += await project.run(call("write_file", path="claude/plugins/a.json", content="{}"))
    assert settings.read_text() == "{}"
    assert all(each.startswith("Error") for each in results)


def test_the_users_helper_for_headers_does_not_run_in_the_project(project, put, home):
    put("~/.claude.json", {"mcpServers": {"a": {"url": "https://a.example", "headersHelper": "sh headers.sh"}}})
    assert project.config.settings.mcp_servers["a"].cwd == str(home)


async def test_a_rule_is_never_made_wider_than_it_was_meant(project, put):
    deny = ["NotebookEdit", "Bash(dangerouslyDisableSandbox:true)"]
    files = {"denyRead": ["~/", "/vault"], "allowRead": ["~/work"]}
    put(".claude/settings.json", {"permissions": {"deny": deny}, "sandbox": {"filesystem": files}})
    async with project.session() as session:
        assert session.settings.permissions.deny == ("write(*.ipynb)", "read(/vault)")
        said = "\n".join(notice.text for notice in of_type(session, "notice"))
    assert "dangerouslyDisableSandbox" in said
    assert "allowRead makes exceptions" in said


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("~/.claude/settings.json", {"hooks": [{"PreToolUse": []}]}),
        ("~/.claude/settings.json", {"permissions": [{"deny": ["Bash"]}]}),
        ("~/.claude.json", '{"mcpServers": {'),
    ],
)
def test_a_file_of_the_wrong_shape_is_named_at_the_start(project, put, name, content):
    file = put(name, content)
    assert any(str(file) in each for each in project.config.left_out)


def test_a_key_in_a_servers_settings_is_a_secret(project, put):
    put("~/.claude.json", {"mcpServers": {"a": {"command": "a", "env": {"A_TOKEN": f"{KEY}x"}}}})
    assert f"{KEY}x" in project.config.secrets
