import asyncio
import re

import pytest

from helpers import KEY, interrupt, lines_with, of_type, until
from pleat import ScriptedModel, Session
from pleat.config import debug_log
from pleat.config.schema import Llm
from pleat.errors import PleatError
from pleat.models.model import Model
from pleat_tools.tool import Output, Tool
from server import Step, call


class Divide(Tool):
    """Divide ten."""

    tool_name = "divide"
    by: int

    async def run(self, env):
        return Output(text=str(10 // self.by))


async def test_two_sends_at_once_each_get_their_own_answer(project, server):
    server.steps = [*project.reads(1), Step("First."), Step("Second.")]
    async with project.session() as session:
        one, two = await asyncio.gather(session.send("One?"), session.send("Two?"))
    assert (one.text, two.text) == ("First.", "Second.")
    assert "Two?" not in server.requests[1].text


async def test_a_listener_that_raises_harms_nobody_and_is_logged_without_secrets(project, server):
    def faulty(event):
        raise KeyError(KEY)

    heard = []
    async with project.session() as session:
        session.subscribe(faulty)
        stop = session.subscribe(heard.append)
        await project.turn(session)
        stop()
        await project.turn(session)
    assert server.attempts == 2
    assert [event.type for event in heard].count("turn_end") == 1
    assert "KeyError" in debug_log.get_path().read_text()
    assert KEY not in debug_log.get_path().read_text()


async def test_a_tool_is_tested_with_no_server_and_its_traceback_is_logged(project, monkeypatch):
    monkeypatch.chdir(project.root)
    model = ScriptedModel(("divide", {"by": 2}), ("divide", {"by": 0}), "Five.")
    async with Session(tools=[Divide], model=model) as session:
        assert (await session.send("Divide.")).text == "Five."
    good, bad = (message.text for message in model.requests[-1].messages if message.role == "tool")
    assert good == "5"
    assert "ZeroDivisionError" in bad
    assert "10 // self.by" in debug_log.get_path().read_text()


async def test_what_is_submitted_in_a_turn_steers_it_or_waits_for_its_end(project, server):
    server.steps = [call("bash", command="touch started; until [ -e go ]; do sleep .02; done")]
    async with project.session() as session:
        turn = session.submit("Go.")
        await until((project.root / "started").exists)
        undo, _ = session.submit("/undo"), session.steer("Use decimals.")
        assert "no todo list" in (await session.command("/todo")).text
        assert session.queued == ["/undo", "Use decimals."]
        project.put("go", "")
        assert (await turn).status == "done"
        assert server.last.messages[-1]["text"] == "Use decimals."
        assert (await undo).draft == "Go.\n\nUse decimals."
        assert not (project.root / "started").exists()


async def test_cancel_hands_back_what_was_never_sent(project, server):
    server.steps = [Step("Thinking", hang=True)]
    async with project.session() as session:
        turn = session.submit("Go.")
        await until(server.hanging.is_set)
        queued = session.submit("And this.")
        assert session.cancel() == ["And this."]
        assert (await turn).status == (await queued).status == "interrupted"
        await project.turn(session, say="Again.")
    assert "And this." not in server.last.text


async def test_cancelling_a_send_that_waits_leaves_the_running_turn_alone(project, server):
    server.steps = [call("bash", command="until [ -e go ]; do sleep .02; done")]
    async with project.session() as session:
        first = asyncio.ensure_future(session.send("One."))
        await interrupt(session.send("Two."), lambda: session.queued)
        project.put("go", "")
        assert (await first).status == "done"
        assert not session.queued


async def test_a_steer_that_nobody_waits_for_any_more_does_not_end_the_turn(project, server):
    server.steps = [call("bash", command="touch started; until [ -e go ]; do sleep .02; done")]
    async with project.session() as session:
        turn = asyncio.create_task(session.send("Go."))
        await until((project.root / "started").exists)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(session.steer("Also this."), 0.01)
        project.put("go", "")
        assert (await turn).status == "done"
        assert "Also this." in server.last.text


async def test_a_session_goes_on_in_another_transcript_with_its_listeners_mode_and_queue(project, server):
    heard = []
    async with project.session() as session:
        await project.turn(session, say="First.")
        first, session.mode = session.id, "ask"
        session.subscribe(lambda event: heard.append(event.type))
        await asyncio.gather(session.submit("/new"), session.send("Second."))
        assert session.id != first
        assert session.mode == "ask"
        assert "First." not in server.last.text
        await session.command(f"/resume {first}")
        await project.turn(session, say="Third.")
    assert "First." in server.last.text
    assert "Second." not in server.last.text
    assert heard.count("switched") == heard.count("reply") == 2


async def test_a_message_does_not_overtake_a_switch_of_sessions_and_stopped_jobs_are_named(project, server):
    server.steps = [call("bash", command="sleep 423 &"), call("bash", command="sleep 0.2")]
    async with project.session() as session:
        await asyncio.gather(*map(session.submit, ("Old.", "/new", "Meant for the new one.")))
        notice, message = [event for event in session.context.branch if event.type in ("notice", "user")]
        assert notice.type == "notice"
        assert lines_with(notice.text, "stopped")
        assert re.findall(r"sleep [\d.]+(?: &)?", notice.text) == ["sleep 423 &"]
        assert (message.type, message.text) == ("user", "Meant for the new one.")


async def test_a_model_of_ones_own_needs_no_provider(project):
    model = ScriptedModel("Hello.")
    Model.__init__(model, Llm(model="mine"))
    async with project.session(model=model) as session:
        assert (await session.send("Hi.")).text == "Hello."


async def test_a_session_that_cannot_be_opened_leaves_the_present_one_as_it_was(project):
    async with project.session() as other, project.session() as session:
        await project.turn(other)
        with pytest.raises(PleatError):
            await session.command(f"/resume {other.id}")
        await project.turn(session)


async def test_a_sessions_settings_are_those_in_force(project):
    project.put(".claude/settings.json", '{"permissions": {"deny": ["Bash(git push)"]}}')
    async with project.session() as session:
        assert "bash(git push)" in session.settings.permissions.deny


async def test_a_message_that_is_still_queued_at_the_end_is_kept_in_the_transcript(project, server):
    server.steps = [call("bash", command="touch began; sleep 30")]
    async with project.session(yes=True) as session:
        session.submit("Wait.")
        await until((project.root / "began").exists)
        session.submit("Do not touch bin.")
    async with project.session(resume=session.path) as resumed:
        assert any("Do not touch bin." in notice.text for notice in of_type(resumed, "notice"))
