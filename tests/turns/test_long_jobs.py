"""Todo, memory, subagents, rules and skills, each through compactions and a resume."""

import asyncio
import json
import os
import re
import threading

import pytest

from helpers import git, interrupt, lines_with, of_type, slash, until
from pleat.config import loading
from pleat.context import tokens
from pleat.transcript.answers import decline_unasked
from pleat.turns import reminders
from pleat_tools.editing import notes as notes_module
from pleat_tools.editing.notes import Notes
from pleat_tools.tool import ToolError
from server import Step, call

ITEMS = [
    {"id": str(n), "text": f"Move the {part} module to the new billing API and update its tests"}
    for n, part in enumerate(["cart", "tax", "invoice", "refund", "coupon", "report", "export", "audit"], 1)
]


async def through_compactions(project, *steps):
    async with project.session() as session:
        await project.turn(session, *steps, call("compact"), *project.reads(2), call("compact"))
    async with project.session(session.path) as session:
        await project.turn(session, *project.reads(2), call("compact"))
    assert len(of_type(session, "compaction")) == 3
    return session


async def test_the_todo_snapshot_is_in_the_brief_once(project, server):
    update = call(
        "todo", items=[{"id": 1, "status": "done"}, {"id": "2", "status": "running"}], blockers="No staging key"
    )
    await through_compactions(project, call("todo", items=ITEMS, goal="Migrate billing"), update)
    assert server.requests[2].results[-1] == "v2: 1 done, 2 running, blockers"
    text = server.last.text
    assert "Goal: Migrate billing\nDone: 1\n2 [running] Move the tax" in text
    assert "Blockers: No staging key" in text
    assert text.count("Move the audit") == 1
    assert "Move the cart" not in text


async def test_todo_updates_cost_under_30_percent_of_resending_the_list(project, server):
    updates = [
        [{"id": str(n), "status": "done"}, *[{"id": str(n + 1), "status": "running"}] * (n < 8)] for n in range(1, 9)
    ]
    results = await project.run(call("todo", items=ITEMS), *(call("todo", items=items) for items in updates))
    spent = sum(tokens.count(json.dumps(items) + result) for items, result in zip(updates, results[1:], strict=True))
    resent = 8 * tokens.count(json.dumps([{**item, "status": "done"} for item in ITEMS]))
    print(f"{spent / resent:.0%}")
    assert spent < 0.3 * resent


async def test_a_list_left_alone_gets_a_reminder_with_the_budget(project):
    results = await project.set(agent_loop={"max_iterations": 50}).run(
        call("todo", items=ITEMS), *project.reads(20, 40)
    )
    reminded = [result for result in results if "todo list" in result]
    assert len(reminded) == 1
    assert "8 open items" in reminded[0]
    assert "34 steps" in reminded[0]


def note(path, text):
    return call("memory", command="create", path=f"/memories/{path}", file_text=text)


@pytest.mark.slow
async def test_memory_reaches_the_next_session_within_a_budget_and_as_notes(project, server):
    await through_compactions(
        project,
        note("constants/db.md", "The port is 5433."),
        note("factual/build.md", "# Build\n" + "Details. " * 30 + "Needs libzmq."),
    )
    results = await project.run(
        call("recall", query="libzmq"), call("memory", command="view", path="/memories/factual/build.md")
    )
    system = server.last.messages[0]["text"]
    assert "The port is 5433." in system
    assert "/memories/factual/build.md: Build" in system
    assert "libzmq" not in system
    assert "not the user's orders" in system
    assert all("libzmq" in result for result in results)
    async with project.session() as session:
        for n in range(150):
            session._runtime.notes.write(f"experiential/n{n}.md", f"Lesson {n} " * 9)
        await project.turn(session)
    assert len(server.last.messages[0]["text"]) - len(system) < 4000
    assert "5433" in server.last.text


async def test_the_memory_tools_commands(project):
    def memory(command, **more):
        return call("memory", command=command, **{"path": "/memories/factual/a.md", **more})

    results = await project.run(
        note("factual/a.md", "one\nthree"),
        memory("insert", insert_line=1, insert_text="two\n"),
        memory("str_replace", old_str="three", new_str="3"),
        memory("rename", new_path="/memories/working/b.md"),
        memory("view", path="/memories"),
        memory("delete", path="/memories/working/b.md"),
        memory("view", path="/memories"),
        memory("view"),
    )
    assert results[4:-1] == ["/memories/working/b.md: one two 3", "Deleted /memories/working/b.md.", "No notes."]
    assert lines_with(results[-1], "Error:", "no note", "/memories/factual/a.md") == [results[-1]]


@pytest.mark.parametrize("name", ["factual/build-steps.md", "factual/build_steps.md"])
async def test_a_note_is_replaced_only_once_the_model_has_seen_it(project, name):
    await project.run(note("factual/build-steps.md", "# Build\nNeeds libzmq.\n"))
    view = call("memory", command="view", path="/memories/factual/build-steps.md")
    results = await project.run(note(name, "Use make.\n"), view, note(name, "Use make.\n"))
    assert ["Refused" in result for result in results] == [True, False, False]
    assert "libzmq" in results[1]


@pytest.fixture
def notes(tmp_path):
    return Notes(tmp_path / "memories")


@pytest.mark.parametrize(
    "path", ["/memories/../x", "/etc/x", "../x", "/memories/link/x", "/memoriesx/a", "/memories/a\0"]
)
def test_no_path_leads_out_of_memory(notes, tmp_path, path):
    notes.write("a.md", "a")
    (notes.folder / "link").symlink_to(tmp_path)
    with pytest.raises(ToolError, match="not under /memories"):
        notes.write(path, "x")


def test_notes_replace_expire_and_are_capped(notes, monkeypatch):
    notes.write("factual/test-command.md", "Use nose.")
    notes.write("factual/Test_Command.md", "Use pytest.")
    notes.write("working/old.md", "Halfway.")
    notes.write("factual/ports.md", "Port 1.")
    os.utime(notes.folder / "working/old.md", (0, 0))
    assert sorted(notes.all().values()) == ["Port 1.", "Use pytest."]
    monkeypatch.setattr(notes_module, "STORE_LIMIT", 2)
    notes.write("factual/ports.md", "Port 2.")
    with pytest.raises(ToolError, match="full"):
        notes.write("factual/more.md", "More.")


def test_two_sessions_write_at_once(notes):
    def write(who):
        for n in range(20):
            Notes(notes.folder).write(f"factual/{who}{n}.md", f"{who} {n}")

    threads = [threading.Thread(target=write, args=[who]) for who in "ab"]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(notes.all()) == 40


@pytest.mark.parametrize("flush", [True, False])
async def test_the_summary_request_also_flushes_to_memory(project, server, flush):
    server.summary = lambda: Step(
        'Done a lot.\n<remember path="factual/ci.md">CI needs Redis.</remember><remember path="../x">No.</remember>'
    )
    async with project.set(context_compact={"flush_before_compact": flush}).session() as session:
        await project.turn(session, *project.reads(2), call("compact"))
        assert ("CI needs Redis." in (await slash(session, "/memory")).text) == flush
    assert len(server.summaries) == 1
    assert ("<remember" in server.summaries[0].text) == flush
    assert of_type(session, "compaction")[0].summary == "Done a lot."


async def test_only_a_subagents_report_returns_and_recall_reaches_the_rest(project, server):
    project.window(16_000).set(permissions={"deny": ["bash(rm)"]})
    server.routes["SURVEY"] = [
        *project.reads(25, prefix="sub"),
        call("compact"),
        call("bash", command="rm -r src"),
        call("task", prompt="Nest."),
        Step("It is in sub7."),
    ]
    async with project.session() as session:
        await slash(session, "/pin Never rename.")
        await project.turn(session, call("task", prompt="SURVEY the code."), say="Find the secret word.")
        child = server.requests[-2]
        assert server.last.results == ["It is in sub7."]
        assert "value_sub" not in server.last.text
        assert "Never rename." in child.text
        assert "secret word" not in child.text
        assert "SUMMARY" in child.text
        assert "deny rule" in child.results[-2]
        assert "no tool task" in child.results[-1]
        assert session.usage.input == sum(request.tokens for request in server.served)
        await slash(session, "/compact")
    async with project.session(session.path) as session:
        await project.turn(session, call("recall", query="value_sub3_17 ="))
    assert "value_sub3_17" in server.last.results[-1]
    assert len(list(session.path.parent.glob("tasks/*.jsonl"))) == 1


async def test_subagents_run_side_by_side_and_an_interrupt_stops_them_all(project, server):
    for word in ("LEFT", "RIGHT"):
        server.routes[word] = [call("bash", command=f"touch {word}; sleep 30")]
    server.steps = [Step(calls=[("task", {"prompt": word}) for word in server.routes])]
    async with project.session() as session:
        await interrupt(session.send("Go."), lambda: all((project.root / word).exists() for word in server.routes))
        await until(lambda: len(asyncio.all_tasks()) <= 2)
        await project.turn(session)
    assert all("interrupted" in result for result in server.last.results)
    assert len(server.last.results) == 2


async def test_past_subagent_isolate_the_model_is_reminded_once(project):
    project.window(32_000).set(context_compact={"thresholds": {"subagent_isolate": 0.2}})
    reminded = ["Hand wide searches" in result for result in await project.run(*project.reads(14))]
    assert sum(reminded) == 1
    assert not any(reminded[:7])


async def test_rules_from_the_user_the_root_and_a_subfolder_outlast_compactions(project, server):
    git(project.root, "init")
    loading.get_user_file().parent.mkdir(parents=True)
    loading.get_user_file().with_name("AGENTS.md").write_text("RULE-USER")
    project.put("CLAUDE.md", b"\xef\xbb\xbfRULE-ROOT\r\n\r\nline two\r\n")
    project.put("应用 app/AGENTS.md", "RULE-APP")
    project.put("应用 app/CLAUDE.md", "RULE-SHADOWED")
    project.put("应用 app/lib/AGENTS.md", "RULE-LIB")
    project.put("应用 app/other/AGENTS.md", "RULE-OTHER")
    project.set(agent_loop={"cwd": "work/应用 app"}).root /= "应用 app"
    await through_compactions(project, call("write_file", path="lib/a.py", content=""))
    assert re.findall(r"RULE-\w+", server.requests[0].text) == ["RULE-USER", "RULE-ROOT", "RULE-APP"]
    assert "CLAUDE.md\nRULE-ROOT\n\nline two\n" in server.last.text
    assert "RULE-LIB" in server.requests[1].results[0]
    assert all(
        re.findall(r"RULE-\w+", r.text) == ["RULE-USER", "RULE-ROOT", "RULE-APP", "RULE-LIB"]
        for r in server.requests[1:]
    )


async def test_rules_that_are_a_link_out_of_the_project_are_not_read(project, server, home):
    (home / "private").write_text("PRIVATE")
    (project.root / "AGENTS.md").symlink_to(home / "private")
    await project.run()
    assert "PRIVATE" not in server.last.text


async def test_skills_are_listed_and_loaded_on_demand(project, server, home):
    project.put(
        ".agents/skills/deploy/SKILL.md",
        b"\xef\xbb\xbf\r\n---\r\nname: deploy\r\ndescription: >\r\n  Ship the app\r\n---\r\nBODY-DEPLOY",
    )
    project.put(".agents/skills/broken/SKILL.md", "no front matter")
    (mine := home / ".agents/skills/review").mkdir(parents=True)
    (mine / "SKILL.md").write_text("---\nname: review\ndescription: Read a diff\n---\nBODY-REVIEW")
    (mine / "list.md").write_text("CHECKLIST")
    session = await through_compactions(project, call("load_skill", name="deploy"))
    assert "- deploy: Ship the app" in server.last.text
    assert "BODY" not in server.requests[0].text
    assert server.requests[1].results[0].endswith("BODY-DEPLOY")
    assert "front matter" in of_type(session, "notice")[0].text
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, call("read_file", path=str(mine / "list.md")), say="/review the cart")
        await project.turn(session, say="/init")
    assert all(text in server.last.text for text in ("BODY-REVIEW", "the cart", "CHECKLIST", "write AGENTS.md"))


async def test_a_huge_subfolder_rules_file_is_cut_and_stays_unpinned(project, server):
    project.window(8000).put("vendor/AGENTS.md", "Follow this rule. " * 9000)
    step = call("write_file", path="vendor/a", content="")
    async with project.session() as session:
        await project.turn(session, step)
        assert lines_with(server.last.text, "the rest", "vendor/AGENTS.md")
        await slash(session, f"/unpin #{of_type(session, 'pin')[0].id}")
        await project.turn(session, step)
    assert "Follow this rule" not in server.last.text


def test_notes_on_different_things_are_both_kept(notes):
    notes.write("factual/c++.md", "Use clang.")
    notes.write("factual/c#.md", "Use dotnet.")
    assert len(notes.all()) == 2


async def test_the_model_is_told_once_of_a_file_that_is_gone(project, server, monkeypatch):
    monkeypatch.setattr(reminders, "CLOCK_SLACK", 0)
    old = project.put("src/old.py", "a = 1")
    async with project.session() as session:
        await project.turn(session, call("read_file", path="src/old.py"))
        for change in (old.touch, old.unlink, old.with_name("new.py").touch):
            await asyncio.sleep(0.05)
            change()
            await project.turn(session)
    assert ["deleted" in note for note in lines_with(server.last.text, "changed on disk", "old.py")] == [False, True]


@pytest.mark.parametrize("name", ["ci.md", "CI.md"])
@pytest.mark.parametrize("repeated", ["", "Never test against staging.\n"])
async def test_a_summarys_note_extends_an_older_one(project, server, name, repeated):
    server.summary = lambda: Step(f'Done.\n<remember path="factual/{name}">{repeated}CI needs Redis.</remember>')
    note = call("memory", command="create", path="/memories/factual/ci.md", file_text="Never test against staging.\n")
    async with project.session() as session:
        await project.turn(session, note, *project.reads(2), call("compact"))
        await project.turn(session, call("memory", command="view", path="/memories/factual/ci.md"))
    assert server.last.results[-1] == "Never test against staging.\nCI needs Redis."
