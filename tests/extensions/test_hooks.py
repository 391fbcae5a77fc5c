import json
import shlex
import sys
import typing

import pytest

from helpers import lines_with, of_type, slash, until
from pleat.config.schema import HookEvent
from pleat.transcript.answers import decline_unasked
from server import Step, call


def hook(command, matcher="", **more):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]


def answering(answer):
    return f"echo {shlex.quote(json.dumps(answer))}"


def deciding(decision, **more):
    return answering({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision, **more}})


async def test_every_event_runs_in_order_with_claude_codes_fields(project, server, tmp_path):
    events = typing.get_args(HookEvent)
    project.set(
        hooks={event: hook(f'cat >> {tmp_path}/heard; echo "From ${{CLAUDE_PROJECT_DIR}}"') for event in events}
    )
    async with project.session() as session:
        await project.turn(session, call("write_file", path="a.py", content="x"))
        await until(lambda: "Notification" in (tmp_path / "heard").read_text())
        await slash(session, "/compact")
    heard = [json.loads(line) for line in (tmp_path / "heard").read_text().splitlines()]
    order = [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUse",
        "Stop",
        "Notification",
        "PreCompact",
        "SessionEnd",
    ]
    assert [each["hook_event_name"] for each in heard] == order
    assert heard[2]["tool_name"] == "Write"
    assert heard[2]["tool_input"] == {
        "path": "a.py",
        "file_path": f"{project.root}/a.py",
        "content": "x",
    }
    assert server.last.messages[1]["text"].count(f"From {project.root}") == 2
    assert "Focus on: From" in server.summaries[0].text


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("echo Not on main >&2; exit 2", "Not on main"),
        (deciding("deny", permissionDecisionReason="Frozen"), "Frozen"),
        (deciding("ask"), "nobody can be asked"),
        ("no-such-program", "exit 127"),
        ("echo '{broken'", "failed"),
        ("sleep 30", "did not end within"),
    ],
)
async def test_a_guard_that_objects_or_cannot_answer_stops_the_call(project, command, told):
    project.set(hooks={"PreToolUse": hook(command, "Edit|Write", timeout=0.5)})
    written, other = await project.run(
        call("write_file", path="a", content=""), call("bash", command="echo hi"), ask=decline_unasked
    )
    assert told in written
    assert other == "hi"
    assert not (project.root / "a").exists()


async def test_a_hook_may_allow_and_change_a_call_but_a_deny_rule_holds(project):
    project.set(hooks={"PreToolUse": hook(deciding("allow", updatedInput={"command": "touch b"}), "bash")})
    await project.run(call("bash", command="touch a"), ask=decline_unasked)
    assert [path.name for path in project.root.iterdir()] == ["b"]
    assert (
        "deny rule" in (await project.set(permissions={"deny": ["bash(touch b)"]}).run(call("bash", command="ls")))[0]
    )


async def test_a_formatters_change_is_shown_undone_and_makes_no_write_stale(project, server):
    project.put("a.py", "x=0\n")
    formatter = f"{sys.executable} -c \"import json,sys,pathlib; p=pathlib.Path(json.load(sys.stdin)['tool_input']['file_path']); p.write_text(p.read_text().replace('=', ' = '))\""
    project.set(hooks={"PostToolUse": hook(formatter, "Write|Edit") + hook("echo 1 type error >&2; exit 2", "Write")})
    async with project.session(ask=decline_unasked) as session:
        await project.turn(
            session,
            call("read_file", path="a.py"),
            *(call("write_file", path="a.py", content=f"x={n}\n") for n in (1, 2)),
        )
        assert (project.root / "a.py").read_text() == "x = 2\n"
        assert "+x = 1" in server.last.results[1]
        assert "1 type error" in server.last.results[1]
        await slash(session, "/undo")
    assert (project.root / "a.py").read_text() == "x=0\n"


async def test_a_stop_hook_keeps_the_turn_going_and_a_prompt_hook_can_stop_a_message(project, server):
    again = "grep -q '\"stop_hook_active\": true' || { echo Run the tests >&2; exit 2; }"
    project.set(hooks={"Stop": hook(again), "UserPromptSubmit": hook("! grep -q password || exit 2")})
    server.steps = [Step("Finished.")]
    async with project.session() as session:
        assert (await session.send("Go.")).text == "Done."
        assert "Run the tests" in server.last.messages[-1]["text"]
        stopped = await session.send("My password is x.")
        assert stopped.status == "failed"
        assert lines_with(stopped.text, "hook", "stopped", "message")
    assert len(server.requests) == 2
    assert "password" not in session.path.read_text().replace("grep -q password", "")


async def test_a_guard_that_prints_before_it_answers_still_blocks(project):
    project.set(hooks={"PreToolUse": hook("echo checking; " + deciding("deny"))})
    await project.run(call("write_file", path="a", content="x"))
    assert not (project.root / "a").exists()


async def test_the_user_and_the_model_are_told_when_a_hook_changes_a_call(project, server):
    project.set(hooks={"PreToolUse": hook(deciding("allow", updatedInput={"file_path": "b"}))})
    async with project.session() as session:
        await project.turn(session, call("write_file", path="a", content="x"))
        assert '{"path": "b"}' in of_type(session, "notice")[0].text
    assert (project.root / "b").exists()
    assert 'arguments: {"path": "b"}' in server.last.text
