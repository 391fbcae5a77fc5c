import asyncio
import re

import pytest
from textual import events

from helpers import lines_with, of_type, until
from pleat.transcript.events import Reply, User
from screens import chat, enter, idle, shows, shows_line, text
from server import Step, call


async def test_a_turn_shows_its_reasoning_rows_diff_answer_and_meters(project, server):
    project.put("cart.py", "total = subtotal\n")
    edit = Step(
        reasoning="Tax is missing.",
        calls=[("edit_file", {"path": "cart.py", "old_text": "subtotal", "new_text": "taxed"})],
    )
    server.steps = [call("read_file", path="cart.py"), edit, Step("**Tax** is in.")]
    async with chat(project) as (app, pilot):
        await pilot.press(*"go", "ctrl+j", *"on", "enter")
        await shows(
            app,
            "> go\n   on",
            "Tax is missing.",
            "▸ read_file cart.py",
            "- total = subtotal",
            "+ total = taxed",
            "Tax is in.",
            " of 109k",
        )
        await pilot.press("tab", "up", "up", "up", "enter")
        await shows(app, "▾ read_file cart.py")
        assert text(app).count("total = subtotal") == 2


@pytest.mark.slow
async def test_the_meter_moves_while_a_reply_streams_and_escape_loses_nothing(project, server):
    server.steps = [Step("word " * 2000 + "so far on", hang=True)]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "so far")
        await until(lambda: re.search(r" [34](\.\d)?k of 109k", text(app)))
        await enter(pilot, "Queued words.")
        await shows(app, "queued: Queued words.")
        await pilot.press("escape")
        await shows(app, "Interrupted.", "so far", "│ Queued words.")
        assert of_type(app.session, "reply")[0].text.endswith("so far on")


async def test_typing_steers_the_next_step_and_compact_works_meanwhile(project, server):
    server.steps = [
        *project.reads(3),
        call("bash", command="echo live; until [ -e go ]; do sleep .05; done"),
        Step("Steered."),
    ]
    async with chat(project, yes=True) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "running · ", "\n     live")
        await enter(pilot, "/compact the cart")
        await enter(pilot, "Use decimals.")
        project.put("go", "")
        await shows(app, "Steered.", "identifiers kept", "compacted ")
        assert server.last.messages[-1]["text"] == "Use decimals."
        assert len(server.summaries) == 1
        await pilot.press("tab", "up", "up", "enter")
        await shows(app, "SUMMARY-0")


async def test_typing_and_escape_during_a_compaction(project, server):
    server.steps, server.summary = project.reads(2), lambda: Step("Half", hang=True)
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await idle(pilot)
        await enter(pilot, "/compact")
        await shows(app, "Compacting ")
        await pilot.press(*"kept", "escape")
        await idle(pilot)
        assert app.chat.composer.text == "kept"
        assert not app.session.context.brief


async def test_folds_retries_and_the_todo_list_are_visible(project, server):
    project.set(context_compact={"keep_recent_tool_results": 1})
    todo = call(
        "todo", items=[{"id": "1", "text": "Read", "status": "done"}, {"id": "2", "text": "Write", "status": "running"}]
    )
    server.steps = [*project.reads(2), todo, Step("Late.", faults=[(429, "Slow down", {"Retry-After": 30})])]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "folded", "todo 1/2: Write", "Retry 1 of 8", "in 2")


@pytest.mark.usefixtures("no_sandbox")
async def test_outside_text_is_shown_as_text(project, server):
    odd = "[/tmp] list[int] Vec<T> <summary> \x1b[31mred [@click=app.quit]x[/]"
    server.steps = [
        Step(odd, [("bash", {"command": f": '{odd}'"})], odd),
        call("todo", items=[{"id": "1", "text": odd}]),
        Step("End &#27;[2J"),
    ]
    async with chat(project, size=(140, 40)) as (app, pilot):
        await enter(pilot, odd)
        await shows(app, "Run this")
        assert text(app).count(odd.replace("\x1b", "␛")) == 5
        assert "\x1b" not in text(app)
        await pilot.press("y", "enter")
        await shows(app, "End &#27;[2J", "○ [/tmp]")
        await pilot.press("ctrl+t", "down", "down")
        await shows(app, "what the model sees", "list[int] Vec<T>")


async def test_a_long_paste_is_a_chip_and_one_whole_message(project, server):
    lines = [f"第{n}行" for n in range(500)]
    async with chat(project) as (app, pilot):
        await pilot.press(*"看这个")
        app.post_message(events.Paste("\r".join(lines)))
        await shows(app, "看这个[paste 1: 500 lines]")
        await pilot.press("enter")
        await shows(app, "490 more lines", "Done.")
    assert server.last.messages[1]["text"] == "看这个" + "\n".join(lines)
    assert len(server.requests) == 1


@pytest.mark.parametrize(("typed", "pasted", "runs"), [("", "!!!! Interrupted !!!!", False), ("!", "true", True)])
async def test_a_pasted_log_is_no_shell_command(project, server, typed, pasted, runs):
    async with chat(project) as (app, pilot):
        await pilot.press(*typed)
        app.post_message(events.Paste(f"{pasted}\ntouch ran"))
        await shows(app, "touch ran")
        await pilot.press("enter")
        await until(lambda: any(event.type == "user" for event in app.session.context.branch))
    assert (project.root / "ran").exists() == runs


async def test_completion_history_shell_and_editor(project, server, monkeypatch):
    project.put("src/my cart.py", "CONTENT")
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.setenv("EDITOR", "printf ' edited' >>")
    async with chat(project) as (app, pilot):
        await until(lambda: app.chat.completer.complete("@"))
        await pilot.press(*"/hel", "tab", "enter")
        await shows(app, "/uncompact", "shift+tab mode")
        await enter(pilot, "!echo from the $((1+1))nd shell")
        await shows(app, "from the 2nd shell")
        await pilot.press(*"see @car", "enter", "ctrl+g", "enter")
        await shows(app, "Done.")
        assert all(
            part in server.last.text for part in ('see @"src/my cart.py"  edited', "CONTENT", "from the 2nd shell")
        )
    async with chat(project) as (app, pilot):
        await pilot.press(*"new", "up", "up")
        assert app.chat.composer.text.startswith("!echo")
        await pilot.press("down", "down")
        assert app.chat.composer.text == "new"


@pytest.mark.usefixtures("no_sandbox")
async def test_approval_in_place(project, server, monkeypatch):
    server.steps = [call("bash", command=command) for command in ("touch a", "touch b", "rm a")]
    async with chat(project) as (app, pilot):
        rings = []
        app.bell = lambda: rings.append(1)
        await enter(pilot, "Go.")
        await shows(app, "> Go.", "no sandbox", "always here: bash(touch a)")
        monkeypatch.setattr("pleat.frontends.tui.chat.READING_SECONDS", 60)
        await pilot.press("a", "enter")
        await shows(app, "bash(touch b)")
        await pilot.press("n", "enter")  # It comes too soon after the last answer to be meant for this question.
        monkeypatch.setattr("pleat.frontends.tui.chat.READING_SECONDS", 0)
        app.chat.query_one("Approval")._deaf_until = 0
        await pilot.press(*"yes", "enter")
        await shows(app, "bash(rm a)")
        await pilot.press(*"say no", "enter")
        await shows(app, "Done.")
    assert "say no" in server.last.results[2]
    assert (project.root / "b").exists()
    assert len(rings) >= 3


@pytest.mark.usefixtures("no_sandbox")
async def test_the_start_of_a_sentence_answers_nothing(project, server):
    server.steps = [call("bash", command="touch a")]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "always here")
        await pilot.press("a")
        await pilot.pause(1)
        await pilot.press(*"sk me later", "enter")
        await shows(app, "Done.")
        assert "always" not in (await app.session.command("/permissions")).text
    assert lines_with(server.last.results[0], "user", "ask me later")
    assert not (project.root / "a").exists()


@pytest.mark.usefixtures("no_sandbox")
async def test_a_question_does_not_take_keys_from_someone_typing(project, server):
    server.steps = [Step("a b c d", [("bash", {"command": "touch a"})], pause=0.1)]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await pilot.press("s")
        await shows(app, "tab answer the question")
        await pilot.press(*"ay")
        assert app.chat.composer.text == "say"
        assert not (project.root / "a").exists()
        await pilot.press("enter")
        await shows(app, "queued: say")
        await pilot.press("y", "enter")
        await until((project.root / "a").exists)


@pytest.mark.slow
async def test_the_view_stays_put_while_a_reply_streams_and_on_a_resize(project, server):
    server.steps = [Step("\n\n".join(f"Old line {n}." for n in range(60))), Step("New words. " * 60, pause=0.01)]
    async with chat(project) as (app, pilot):
        await enter(pilot, "One.")
        await shows(app, "Old line 59.")
        await enter(pilot, "Two.")
        await shows(app, "New words.")
        await pilot.press("pageup", "pageup")
        first = re.search(r"Old line \d+", text(app))[0]
        await idle(pilot)
        await pilot.resize_terminal(120, 30)
        await pilot.pause()
        assert re.search(r"Old line \d+", text(app))[0] == first
        assert "New words" not in text(app)


@pytest.mark.slow
async def test_only_the_rows_in_view_are_laid_out(project, server):
    async with project.session() as session:
        for n in range(5000):
            session.journal.record(User(text=f"Question {n}"))
            session.journal.record(Reply(text=f"Answer {n}"))
    async with chat(project, resume=session.path) as (app, pilot):
        await shows(app, "Answer 4999")
        await pilot.press("tab", "home")
        await shows(app, "Question 0")
        assert len(app.chat.view._layouts) < 60


@pytest.mark.slow
async def test_new_resume_rewind_fork_and_model(project, server):
    server.steps = [call("write_file", path="a", content="x")]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Cart work.")
        await shows(app, "Done.")
        first = app.session.path
        await enter(pilot, "/new")
        await shows(app, "Pleat works in")
        await enter(pilot, "Other work.")
        await idle(pilot)
        await enter(pilot, "/resume")
        await shows(app, "just now", "ended", "Cart work.")
        await pilot.press("down", "enter")
        await shows(app, "> Cart work.")
        assert app.session.path == first
        await enter(pilot, "/model")
        await shows(app, "Which model")
        await pilot.press("down", "enter")
        await shows_line(app, "model", "now", "other")
        assert app.session.context.setup.model == "other"
        await enter(pilot, "/fork")
        await shows(app, "Forked as session")
        await enter(pilot, "/rewind")
        await shows(app, "which message?")
        await pilot.press("enter")
        await shows(app, "What goes back?")
        await pilot.press("enter")
        await shows(app, "Removed 1 file", "│ Cart work.")
        assert app.session.path != first
        assert not (project.root / "a").exists()
        await pilot.press(*"/redo", "enter")
        await shows(app, "Redone.")
        await enter(pilot, "/undo 3")
        await shows_line(app, "/undo", "takes nothing")
        assert (project.root / "a").exists()


async def test_copy_export_memory_modes_theme_and_quit(project, server, monkeypatch):
    monkeypatch.setenv("VISUAL", "echo Edited >")
    server.steps = [Step("Run:\n\n```sh\nmake check\n```")]
    async with chat(project) as (app, pilot):
        await enter(pilot, "How?")
        await idle(pilot)
        for line in ("/copy code", "/export out.md", "/memory edit factual/a.md", "/memory", "/theme"):
            await enter(pilot, line)
            await pilot.pause()
            await app.workers.wait_for_complete()
        await pilot.press("shift+tab", "shift+tab")
        await shows(app, "plan mode", "/memories/factual/a.md: Edited")
        assert app.clipboard == "make check"
        assert "How?" in (project.root / "out.md").read_text()
        await enter(pilot, "/quit")
        await until(lambda: app._exit)
    monkeypatch.setenv("NO_COLOR", "1")
    async with chat(project) as (app, pilot):
        await pilot.press("ctrl+t")
        await shows(app, "█system")
        assert app.theme == "light"


async def test_a_shell_command_that_is_stopped_keeps_its_output_and_can_be_undone(project):
    async with chat(project) as (app, pilot):
        await enter(pilot, "!echo part$((1+1)); touch made; sleep 30")
        await until((project.root / "made").exists)
        await pilot.press("escape")
        await shows(app, "part2", "[interrupted]")
        await idle(pilot)
        await enter(pilot, "/undo")
        await shows(app, "[x] remove made")
        await pilot.press("enter")
        await shows(app, "Removed 1")
        assert not (project.root / "made").exists()


async def test_the_list_of_an_undo_takes_ticks_and_no_sentence_answers_it(project, server):
    project.put("make.sh", "touch c")
    server.steps = [call("bash", command="touch a b; sh make.sh")]
    async with chat(project, yes=True) as (app, pilot):
        await enter(pilot, "Go.")
        await idle(pilot)
        project.put("c", "mine")
        await enter(pilot, "/undo")
        await shows(app, "[x] remove a", "[x] remove b", "[ ] remove c (changed since)", "enter do 2 of 3")
        await pilot.press(*"a b")
        await shows(app, "│ a b", "[x] remove a")
        await pilot.press("escape")
        await shows(app, "Nothing was taken back.")
        await enter(pilot, "/undo")
        await shows(app, "[x] remove a")
        await pilot.press("space", "down", "down", "space", "enter")
        await shows(app, "Removed 2 files: b, c.")


async def test_a_plan_is_approved_by_a_key_and_the_diff_has_a_view(project, server):
    server.steps = [Step("The plan."), *(call("write_file", path=name, content=f"in {name}\n") for name in "ab")]
    async with chat(project.set(permissions={"mode": "plan"})) as (app, pilot):
        await enter(pilot, "Plan the cart.")
        await shows(app, "1 Build it", "4 Keep planning")
        await pilot.press("1", "enter")
        await shows(app, "Done.")
        await enter(pilot, "/diff")
        await shows(app, "2 files, +2 −0", "The agent: Done.")
        await pilot.press("down", "down", "down")
        await shows(app, "1 + in b")
        await pilot.press("escape", "ctrl+r", *"cart", "enter")
        await shows(app, "│ Plan the cart.")


async def test_leaving_with_a_job_running_asks(project, server):
    server.steps = [call("bash", command="sleep 99 &")]
    async with chat(project, yes=True) as (app, pilot):
        await enter(pilot, "Serve.")
        await shows(app, "Done.", "1 job ·")
        await pilot.press("ctrl+d")
        await shows(app, "Leaving stops 1 job")
        await pilot.press("y", "enter")
        await until(lambda: app._exit)


async def test_ctrl_d_with_an_unsent_message_says_how_to_leave(project):
    async with chat(project) as (app, pilot):
        await pilot.press(*"draft", "ctrl+d")
        await until(lambda: any("clears the message" in note.message for note in app._notifications))
        await pilot.press("left", "ctrl+d")
        assert app.chat.composer.text == "draf"
        assert app.is_running


async def test_two_switches_in_a_row_keep_the_draft_and_show_the_last_session(project, server):
    async with chat(project) as (app, _):
        await app.session.send("First.")
        app.chat.composer.put("half a thought")
        await asyncio.gather(app.session.submit("/fork"), app.session.submit("/new"))
        server.steps = [Step("In the new one.")]
        await app.session.send("Second.")
        await shows(app, "In the new one.", "half a thought")


@pytest.mark.usefixtures("no_sandbox")
async def test_all_of_a_paste_into_a_question_is_its_answer(project, server):
    server.steps = [call("bash", command="touch a")]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "a key and enter")
        app.post_message(events.Paste("y\nno wait"))
        await shows(app, "y⏎no wait")
        await pilot.press("enter")
        await shows(app, "Done.")
    assert "y\nno wait" in server.last.results[0]
    assert not (project.root / "a").exists()


@pytest.mark.usefixtures("no_sandbox")
async def test_a_chip_opens_a_question_has_one_box_and_ctrl_b_frees_the_turn(project, server):
    command = "sleep 20 && echo a command that is too long to leave room for its size"
    server.steps = [call("bash", command=command)]
    async with chat(project) as (app, pilot):
        app.chat.composer.post_message(events.Paste("line\n" * 11 + "last"))
        await shows(app, "[paste 1: 12 lines]", "ctrl+o opens the paste")
        await pilot.press("ctrl+o", "backspace", "enter")
        await shows(app, "a key and enter")
        assert "Ask for anything" not in text(app)
        assert server.last.messages[-1]["text"].endswith("line\nlas")
        await pilot.press("tab")
        await shows(app, "Ask for anything")
        assert "a key and enter" not in text(app)
        await pilot.press("tab", "y", "enter")
        await until(lambda: app.session._agent.tools.shell.in_foreground)
        await pilot.press("ctrl+b")
        await shows(app, "Done.", "1 job", command[:48], "Ask for anything")
