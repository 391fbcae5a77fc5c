"""The model is told the truth, after a compaction and after a resume."""

import asyncio
import base64
import re
import time

import pytest

from helpers import code, git, lines_with, of_type, slash, until
from pleat.transcript.answers import Answer
from server import Step, call


def reminders(session, kind):
    return [event.text for event in of_type(session, "reminder") if event.kind.split()[0] == kind]


def files_in(text):
    return re.findall(r"[\w/]+\.py", text)


@pytest.mark.parametrize("is_linked_worktree", [False, True])
async def test_a_new_branch_and_a_changed_file_are_told_once(project, server, tmp_path, is_linked_worktree):
    main = tmp_path / "main" if is_linked_worktree else project.root
    git(tmp_path, "init", "-b", "trunk", main)
    git(main, "commit", "--allow-empty", "-m", "Start")
    if is_linked_worktree:
        git(main, "worktree", "add", "-b", "linked", project.root)
    async with project.session() as session:
        await project.turn(session, *project.reads(9))
        await slash(session, "/compact")
        await project.turn(session)
    assert "=== src/m8.py" in server.last.text
    assert not reminders(session, "branch")
    assert not reminders(session, "changed")

    git(project.root, "switch", "-c", "hotfix")
    project.put("src/m8.py", "rewritten = True\n")
    async with project.session(session.path) as session:
        await project.turn(session, say="Go on.")
        await project.turn(session, *project.reads(3, prefix="n"))
        (branch,), (changed,) = reminders(session, "branch"), reminders(session, "changed")
        assert lines_with(branch, "branch", "hotfix")
        assert files_in(changed) == ["src/m8.py"]
        assert server.last.text.count(branch) == server.last.text.count(changed) == 1
        await project.turn(session, call("compact"))
    assert server.last.text.count(branch) == 1


async def test_a_deleted_file_is_told_and_the_models_own_changes_are_not(project, server):
    async with project.session() as session:
        await project.turn(session, *project.reads(2), call("bash", command="echo >> src/m0.py"))
        await asyncio.sleep(0.02)  # The times of files lag behind the clock.
        (project.root / "src/m1.py").unlink()
        await project.turn(session)
    (changed,) = reminders(session, "changed")
    assert lines_with(changed, "changed")
    assert files_in(changed) == ["src/m1.py"]
    assert changed in server.last.text


async def test_a_file_that_the_user_saves_in_mid_turn_is_told_at_the_next_step(project, server):
    steps = project.reads(4)
    steps[2].before = lambda: (time.sleep(0.02), project.put("src/m0.py", "saved = True\n"))
    async with project.session() as session:
        await project.turn(session, *steps)
    (changed,) = reminders(session, "changed")
    assert files_in(changed) == ["src/m0.py"]
    assert [request.text.count(changed) for request in server.requests] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("sandbox", ["off", "auto"])
async def test_a_resume_says_what_the_shell_has_lost(project, server, sandbox):
    project.set(permissions={"sandbox": sandbox}).put("venv/activate", "export VIRTUAL_ENV=$PWD/venv PATH=venv:$PATH")
    async with project.session() as session:
        await project.turn(session, call("bash", command="ls"))
    async with project.session(session.path) as session:
        await project.turn(session, call("bash", command=". venv/activate; cd venv"))
        await project.turn(session)
    assert not reminders(session, "new_shell")
    async with project.session(session.path) as session:
        await project.turn(session)
        await project.turn(session)
    (lost,) = reminders(session, "new_shell")
    assert lines_with(lost, "defaults")
    assert re.findall(r"\b[A-Z_]{2,}\b", lost) == ["PATH", "VIRTUAL_ENV", "PWD"]
    assert server.last.text.count(lost) == 1


@pytest.mark.parametrize("file", ["AGENTS.md", "src/AGENTS.md"])
async def test_edited_rules_hold_from_the_next_rewrite(project, server, file):
    project.put(file, "Indent with tabs.")
    steps = project.reads(6)
    steps[3].before = lambda: project.put(file, "Indent with spaces.")
    await project.run(*steps, call("compact"))
    assert "with tabs" in server.requests[-2].text
    assert "with spaces" not in server.requests[-2].text
    assert "with spaces" in server.last.text
    assert "with tabs" not in server.last.text


async def test_rules_that_can_no_longer_be_read_stay_as_they_were(project, server):
    project.put("AGENTS.md", "Indent with tabs.")
    steps = project.reads(6)
    steps[3].before = lambda: project.put("AGENTS.md", "far too long " * 100_000)
    await project.run(*steps, call("compact"))
    assert "with tabs" in server.last.text


async def test_code_in_the_working_set_is_as_on_disk(project, server):
    source = f'/// <summary>Adds the tax.</summary>\npublic int Total(int net) {{\n    var s = "{"x y " * 150}";\n}}'
    project.put("Cart.cs", source)
    await project.run(*project.reads(9), call("read_file", path="Cart.cs"), call("compact"))
    assert source in server.last.text.partition("<working_set")[2]


async def test_an_answer_is_sent_once_and_keeps_its_question(project, server):
    async def user(question):
        return Answer(True, choice="The second one.")

    asking = call("ask_user", question="Postgres or SQLite?")
    async with project.session(ask=user) as session:
        await project.turn(session, asking, *project.reads(3))
        assert server.last.text.count("The second one.") == server.last.text.count("Postgres or SQLite?") == 1
        for n in range(6):
            await project.turn(session, call("write_file", path=f"f{n}", content="x"), say=f"Task {n}.")
        await project.turn(session, call("compact"))
    assert "your_question='Postgres or SQLite?'>\nThe second one.\n" in server.last.text
    assert server.last.text.count("The second one.") == 1


async def test_a_review_is_not_called_a_proposal(project, server):
    async with project.session() as session:
        server.steps = [*project.reads(4), Step("I found two bugs. " * 10)]
        await session.send("Review it.")
        await project.turn(session, call("compact"), say="Thanks.")
    assert '<earlier_answer id="#' in server.last.text
    assert "proposal" not in server.last.text


async def test_the_summariser_is_told_of_the_compact_call_by_name(project, server):
    await project.run(*project.reads(3), call("compact"))
    assert "\ncompact → requested" in server.summaries[0].text


@pytest.mark.parametrize("rewrite", [[call("compact")], []], ids=["summary", "fold"])
async def test_a_failure_that_has_been_fixed_is_not_quoted_as_current(project, server, rewrite):
    failure = "".join(f"    checked_value_{n} = compare(expected, got)\n" for n in range(30))
    project.window(32_000).put("check.sh", f"printf %s {base64.b64encode(failure.encode()).decode()} | base64 -d")
    failing = call("bash", command="sh check.sh; echo 1 failed")
    mending = call("write_file", path="cart.py", content="TAX = 2\n")
    await project.run(failing, mending, *project.reads(4 if rewrite else 13, 9000), *rewrite)
    assert "<working_set" in server.last.text
    assert "checked_value_3" not in server.last.text
    assert "→ exit 0 · 1 failed" not in server.last.text


async def test_the_brief_lists_a_job_for_as_long_as_it_runs(project, server):
    async with project.session() as session:
        await project.turn(session, call("bash", command="sleep 61 &"), *project.reads(2), call("compact"))
        await project.turn(session, *project.reads(2), call("compact"))
        heading = re.search(r"(.*)\njob 1: sleep 61 &", server.last.text)[1]
        assert lines_with(heading, "jobs", "running")
        await slash(session, "/jobs stop 1")
        await until(lambda: not session.running_jobs)
        await project.turn(session, *project.reads(2), call("compact"))
    assert heading not in server.last.text


async def test_the_briefs_opening_speaks_only_of_sections_that_it_has(project, server):
    await project.run(*project.reads(2), call("compact"))
    assert "<skill>" not in server.last.text
    assert "<earlier_answer>" not in server.last.text


async def test_every_call_in_a_request_is_one_that_the_model_really_made(project, server):
    script = call("bash", command="python3 - <<'E'\n" + "print('a long script')\n" * 30 + "raise SystemExit(3)\nE")
    steps = [call("write_file", path="a.py", content=code("a", 3000)), script, *project.reads(3)]
    project.set(context_compact={"keep_recent_tool_results": 1})
    async with project.session() as session:
        await project.turn(session, *steps)
        made = {each.arguments for reply in of_type(session, "reply") for each in reply.calls}
        calls = [each for message in server.last.body["messages"] for each in message.get("tool_calls", ())]
        assert len(calls) == 3
        assert {each["function"]["arguments"] for each in calls} <= made
        assert re.search(r"\[folded #\d+: you called write_file a.py\]", server.last.text)
        assert re.search(r"<quoted>\n\[folded #\d+: bash, exit 3", server.last.text)

        await session.context_editor.edit("restore", of_type(session, "result")[1].id)
        await project.turn(session)
    assert "<quoted>\na long script\n" in server.last.text


async def test_a_placeholder_has_whole_facts(project):
    path = f"src/{'very_long_folder/' * 6}cart.py"
    project.set(context_compact={"keep_recent_tool_results": 0}).put(path, code("cart", 2000))
    outcome = "2 failed, 2438 passed, 14 skipped, 1 deselected, 1 xfailed, 3 warnings"
    tests = call("bash", command=f"seq 99; echo '{outcome} in 8.1s'")
    results = await project.run(call("read_file", path=path), tests, *project.reads(1))
    assert path in results[0]
    assert outcome in results[1]


async def test_the_model_and_the_user_are_told_the_same_budget(project, server):
    async with project.session() as session:
        todo = call("todo", items=[{"id": 1, "text": "Read it all"}])
        await project.turn(session, todo, *project.reads(16, 50))
        shown = (await slash(session, "/context")).text
    assert re.search(r"holds \S+ of (\S+) tokens", server.last.text)[1] == re.match(r"\S+ of (\S+) tokens", shown)[1]
