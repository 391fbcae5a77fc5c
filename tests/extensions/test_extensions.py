"""A repository that was set up for another agent works as it is."""

import json

import pytest

from helpers import lines_with, of_type
from pleat.extensions import front_matter
from server import Step, call


def in_home(home, name, text):
    (home / name).parent.mkdir(parents=True, exist_ok=True)
    (home / name).write_text(text)


async def test_skills_commands_and_rules_need_no_copying(project, server, home):
    project.put(".claude/skills/release/SKILL.md", "---\ndescription: Cut a release. Use for: tags\n---\nTag it.")
    project.put(
        ".claude/skills/deploy/SKILL.md",
        "---\ndescription: Ship\ndisable-model-invocation: true\n---\nShip $ARGUMENTS.",
    )
    project.put(
        ".claude/commands/git/fix.md",
        "---\nargument-hint: [issue] [how]\n---\nFix $1 by $2, for $5.00. All: $ARGUMENTS",
    )
    in_home(home, ".claude/CLAUDE.md", "MY-RULE")
    async with project.session() as session:
        assert session.commands["/fix"].usage == "/fix [issue] [how]"
        await project.turn(session, call("load_skill", name="deploy"), say='/fix 12 "a test"')
        await project.turn(session, say="/deploy to staging")
    system = server.last.messages[0]["text"]
    assert "release: Cut a release. Use for: tags" in system
    assert "MY-RULE" in system
    assert "deploy" not in system
    assert server.last.messages[1]["text"] == 'Fix 12 by a test, for $5.00. All: 12 "a test"'
    assert "no skill deploy" in server.last.results[0]
    assert "Ship to staging." in server.last.text


async def test_imports_are_read_once_and_reach_neither_outside_nor_a_secret(project, server, home):
    in_home(home, "diary.md", "OUTSIDE")
    project.put("CLAUDE.md", "See @docs/style.md, `@docs/code.md`, @~/diary.md, @.env, @link.md and me@example.com.")
    project.put("docs/style.md", "STYLE @../CLAUDE.md @more.md")
    project.put("docs/more.md", "DEEPER")
    project.put("docs/code.md", "IN-CODE")
    project.put(".env", "NAME=hidden-here")
    (project.root / "link.md").symlink_to(home / "diary.md")
    await project.run()
    system = server.last.messages[0]["text"]
    assert [system.count(word) for word in ("STYLE", "DEEPER", "IN-CODE", "OUTSIDE", "hidden-here")] == [1, 1, 0, 0, 0]
    assert "@.env of" in (told := (await project.invoke("doctor")).stdout)
    assert "outside the project" in told


async def test_a_named_subagent_has_its_own_prompt_tools_and_model(project, server):
    project.put(
        ".claude/agents/reviewer.md", "---\ndescription: Reviews code\ntools: Read, Grep\nmodel: other\n---\nBE-STRICT"
    )
    server.routes["Look it over"] = [call("bash", command="touch a"), Step("Fine.")]
    assert await project.run(call("task", prompt="Look it over", agent="reviewer")) == ["Fine."]
    parent, child = server.requests[:2]
    assert "reviewer: Reviews code" in str(parent.body["tools"])
    assert "BE-STRICT" in child.messages[0]["text"]
    assert [tool["function"]["name"] for tool in child.body["tools"]] == ["read_file", "grep", "recall"]
    assert child.body["model"] == "other"
    assert not (project.root / "a").exists()


async def test_what_starts_a_program_counts_only_once_it_is_trusted(project):
    servers = {
        "a": {"type": "stdio", "command": "${NO_SUCH_VARIABLE:-touch}", "args": ["by-server"], "extra": 1},
        "b": {"command": "${NO_SUCH_VARIABLE}"},
    }
    project.put(".mcp.json", json.dumps({"mcpServers": servers}))
    hooks = {
        "SessionStart": [
            {"hooks": [{"type": "command", "command": "touch by-hook"}, {"type": "prompt", "prompt": "x"}]}
        ]
    }
    project.put(".claude/settings.json", json.dumps({"hooks": hooks, "model": "opus"}))
    done = await project.invoke("-p", "Go.")
    assert done.exit_code == 0
    assert done.stderr.count("pleat trust") == 2
    assert not list(project.root.glob("by-*"))
    await project.invoke("trust")
    done = await project.invoke("-p", "Go.")
    assert {path.name for path in project.root.glob("by-*")} == {"by-hook", "by-server"}, done.stderr
    assert "$NO_SUCH_VARIABLE is not set" in done.stderr
    assert "A SessionStart hook of" in done.stderr


@pytest.mark.parametrize(
    ("head", "fields"),
    [
        (
            "description: >\n  One\n  two\n\ntools:\n- Read\n- Grep",
            {"description": "One two\n", "tools": ["Read", "Grep"]},
        ),
        ("name: no\ndescription: 'It''s: fine'", {"name": "no", "description": "It's: fine"}),
        ("description: Use when: a\n  b\n# A comment", {"description": "Use when: a b"}),
    ],
)
def test_front_matter(tmp_path, head, fields):
    (tmp_path / "a.md").write_text(f"---\n{head}\n---\nBody")
    assert front_matter.read(tmp_path / "a.md") == (fields, "Body")


async def test_claude_codes_deny_rules_hold_and_those_that_cannot_are_named(project, server):
    deny = ["Read(./private.txt)", "Bash(touch:*)", "Edit(/locked/**)", "WebFetch", "Agent(Explore)"]
    project.put(".claude/settings.json", json.dumps({"permissions": {"deny": deny}}))
    project.put("private.txt", "hush")
    steps = [
        call("read_file", path="private.txt"),
        call("bash", command="touch a"),
        call("write_file", path="locked/a", content=""),
    ]
    async with project.session() as session:
        await project.turn(session, *steps)
        assert [result.output.refused for result in of_type(session, "result")] == [True] * 3
        assert "Agent(Explore)" in of_type(session, "notice")[0].text
    assert "web_fetch" not in json.dumps(server.last.body["tools"])


async def test_an_apostrophe_is_no_quote_and_a_subfolder_names_a_command(project, server):
    project.put(".claude/commands/a/greet.md", "First $1, then $2.")
    project.put(".claude/commands/b/greet.md", "Another.")
    async with project.session() as session:
        await project.turn(session, say='/greet "x y" it\'s')
        await project.turn(session, say="/b:greet")
        assert "First x y, then it's." in server.last.text
        assert "Another." in server.last.text


async def test_deny_rules_in_a_broken_file_of_the_home_folder_are_not_dropped_in_silence(project, home):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"permissions": {"deny": ["Read(a)"')
    async with project.session() as session:
        assert lines_with(of_type(session, "notice")[0].text, "settings.json", "deny rules", "hooks", "not hold")
