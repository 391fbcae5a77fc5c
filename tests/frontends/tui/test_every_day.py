"""Images, failures, room, menus and pastes in the chat."""

import asyncio
import inspect
import json
import os
import signal
import time

import PIL.Image
import pytest
from textual import events

from helpers import of_type, until
from pleat.compaction import pasted
from pleat.frontends.tui import welcome
from pleat.frontends.tui.look import PALETTES
from pleat.frontends.tui.picker import Picker
from pleat.frontends.tui.widgets import render
from pleat.transcript.answers import READING_SECONDS
from pleat.views import diff_lines
from pleat_tools.sandbox.sandbox import find_best_back_end
from screens import Terminal, chat, enter, idle, shows, text, wait_until
from server import Step, call


async def test_an_image_comes_from_the_clipboard_or_by_a_drop(project, server, home, monkeypatch):
    PIL.Image.new("RGB", (80, 60)).save(shot := home / "my shot.png")
    (tools := home / "bin").mkdir()
    (tools / "wl-paste").write_text(f'#!/bin/sh\ncat "{shot}"\n')
    (tools / "wl-paste").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("WAYLAND_DISPLAY", "made-up")
    project.put("long.txt", "line\n" * 3042)
    async with chat(project) as (app, pilot):
        await pilot.press("a", "ctrl+v")
        await until(lambda: ".png" in app.chat.composer.text)
        app.post_message(events.Paste(f"{str(shot).replace(' ', chr(92) + ' ')} file://{project.root}/long.txt "))
        await pilot.press("enter")
        await shows(app, "my shot.png: image, 80×60 pixels", "long.txt: cut to lines 1–2000 of 3,042")
    assert len(of_type(app.session, "user")[0].images) == 2


async def test_a_failure_names_its_test_and_one_key_opens_everything(project, server):
    printed = "collected\nFAIL: test_tax\nAssertionError: 1 != 2\n" + "more\n" * 5 + "Ran 3 tests\n"
    project.put("printed", printed)
    server.steps = [call("bash", command="cat printed; exit 1"), call("bash", command="echo qu''iet")]
    async with chat(project, size=(80, 40)) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "FAIL: test_tax", "AssertionError: 1 != 2", "Done.")
        assert not any(word in text(app) for word in ("collected", "quiet", " tok"))
        await pilot.press("ctrl+o")
        await shows(app, "collected", "quiet")
        await pilot.press("ctrl+o")
        await until(lambda: "quiet" not in text(app))


async def test_an_idle_chat_leaves_18_of_24_rows_to_the_conversation(project, server):
    server.steps = [call("todo", items=[{"id": str(n), "text": f"Part {n}"} for n in range(5)])]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "Done.", "todo 0/5: Part 0")
        await idle(pilot)
        await until(lambda: app.chat.view.size.height == 18)


async def test_arrows_choose_and_an_early_enter_does_not(project, server):
    server.steps = [call("ask_user", question="Which port?", options=["80", "8080"]) for _ in range(2)]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "› 1 80")
        app.chat.ignore_typed_ahead()
        app.chat.query_one("Approval Input").post_message(events.Key("enter", "\r"))
        await asyncio.sleep(READING_SECONDS + 0.2)
        await pilot.press("down")
        await shows(app, "› 2 8080")
        await pilot.press("enter")
        await shows(app, "› 1 80")
        await asyncio.sleep(READING_SECONDS + 0.2)
        await pilot.press("enter")
        await shows(app, "Done.")
    assert [message.text for message in of_type(app.session, "user")] == ["Go.", "8080", "80"]


async def test_a_side_question_is_answered_while_a_command_runs(project, server):
    server.steps = [call("bash", command="until test -e go; do sleep .05; done"), Step("Aside."), Step("Finished.")]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "running")
        await enter(pilot, "/btw Why?")
        await shows(app, "btw: Why?", "Aside.", "running")
        project.put("go", "")
        await shows(app, "Finished.")
    assert "Aside" not in server.last.text


@pytest.mark.parametrize(
    ("request_", "answer", "is_offered"),
    [
        ("Which port is it on?", "It is on 8000.", False),
        ("Explain the cart.", "It adds up prices.", False),
        ("How does it start?", "1. It reads.\n2. It serves.", False),
        ("Can you add tax?", "I have looked.\n\n# Plan\nAdd it.", True),
        ("Add tax.", "1. Add it.\n2. Test it.", True),
    ],
)
async def test_only_a_plan_is_offered_for_building(project, server, request_, answer, is_offered):
    server.steps = [Step(answer)]
    async with project.set(permissions={"mode": "plan"}).session() as session:
        heard = []
        session.subscribe(heard.append)
        await session.send(request_)
    assert any(event.type == "question" for event in heard) == is_offered


@pytest.mark.slow
def test_an_unmarked_paste_is_one_draft_and_the_cursor_stays_on_the_caret(project, server):
    with Terminal(project.command()) as terminal:
        terminal.shows("Ask for anything")
        time.sleep(1)
        terminal.type("one\rtwo\rthree\r")
        terminal.shows("│ one", "│ two", "│ three")
        terminal.type("four")
        terminal.shows("│ four")
        terminal.resize((30, 100))
        wait_until(lambda: "─" * 90 in terminal.text and "four" in terminal.screen.display[terminal.screen.cursor.y])
        assert not server.requests
        terminal.type("\r")
        terminal.shows("Done.")
        terminal.type("/clear\r")
        terminal.shows("Pleat works in")
    assert server.last.messages[-1]["text"] == "one\ntwo\nthree\nfour"


@pytest.mark.slow
def test_an_unmarked_paste_is_one_draft_though_the_machine_stalls_all_through_it(project, server):
    lines = [f"line {number}\tof the paste" for number in range(150)]
    with Terminal(project.command()) as terminal:
        terminal.shows("Ask for anything")
        time.sleep(1)
        terminal.type("\r".join(lines))
        for _ in range(20):
            terminal.process.send_signal(signal.SIGSTOP)
            time.sleep(0.06)
            terminal.process.send_signal(signal.SIGCONT)
            time.sleep(0.002)
        terminal.shows("[paste 1: 150 lines]")
        terminal.type("\r")
        terminal.shows("Done.")
    assert [request.messages[-1]["text"] for request in server.requests] == ["\n".join(lines)]


@pytest.mark.slow
@pytest.mark.parametrize("other", ["\x0c", "\x1b[<35;10;10M", "\x1b[I"], ids=["form feed", "mouse", "focus"])
def test_an_unmarked_paste_is_not_sent_for_what_else_arrives_with_it(project, server, other):
    with Terminal(project.command()) as terminal:
        terminal.shows("Ask for anything")
        time.sleep(1)
        terminal.type(f"one\rtwo{other}\rthree")
        wait_until(lambda: "three" in terminal.text or "3 lines" in terminal.text)
        terminal.type("\r")
        terminal.shows("Done.")
    assert [request.messages[-1]["text"].split() for request in server.requests] == [["one", "two", "three"]]


async def test_a_line_that_is_typed_between_pastes_never_folds(project):
    rows = inspect.getsource(json.decoder).split("\n")
    typed = "        self.strict = False"
    async with chat(project) as (app, pilot):
        app.post_message(events.Paste("\n".join(rows[:180]) + "\n"))
        await shows(app, "[paste 1:")
        app.chat.composer.insert(f"{typed}\n")
        app.post_message(events.Paste("\n".join(rows[180:])))
        await pilot.press("enter")
        await shows(app, "Done.")
    (message,) = of_type(app.session, "user")
    assert typed not in pasted.fold(message.model_copy(update={"typed_lines": ()})).text
    assert typed in pasted.fold(message).text
    assert len(pasted.fold(message).text) < len(message.text) / 3


async def test_a_side_question_shows_while_it_waits_and_esc_drops_only_that(project, server):
    server.steps = [call("bash", command="until [ -e go ]; do sleep 0.02; done"), Step("Aside.", hang=True)]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "running")
        await enter(pilot, "/btw Why?")
        await shows(app, "/btw Why?")
        await until(lambda: len(server.requests) == 2)
        await pilot.press("escape")
        await until(lambda: "/btw Why?" not in text(app))
        project.put("go", "")
        await shows(app, "Done.")
    assert of_type(app.session, "result")[0].output.ok


async def test_a_message_that_is_typed_at_a_menu_chooses_nothing():
    app = welcome.Dialog(lambda app: app.push_screen_wait(Picker("Where?", [("Here", 1), ("There", 2)], False)))
    async with app.run_test() as pilot:
        await shows(app, "There")
        await pilot.press(*"hi", "enter")
        assert app.return_value is None
        await pilot.press("down", "enter")
        await until(lambda: app.return_value)
    assert app.return_value == 1


@pytest.mark.parametrize(
    ("number", "start"),
    [
        (9, '     Its docstring ends here.\n     """\n'),
        (9, ' def f():\n     """\n     Text.\n     """\n'),
        (9, '     return """\n     Text.\n     """\n'),
        (1, ' """\n Text.\n """\n'),
    ],
)
def test_code_after_a_docstring_is_coloured_as_code_wherever_the_hunk_starts(number, start):
    def draw_last_line(lines):
        parsed = diff_lines.parse(f"@@ -{number},4 +{number},5 @@\n{lines}+    return 1")
        return list(render.draw_diff_rows(parsed, "a.py", next(iter(PALETTES.values()))))[-1][1].markup

    assert draw_last_line(start) == draw_last_line(" def f():\n")


async def test_enter_keeps_the_exact_name_of_an_ignored_file(project, server):
    project.put(".gitignore", "/notes.txt\n")
    project.put("notes.txt", "MINE")
    project.put("docs/old-notes.txt", "OTHER")
    async with chat(project) as (app, pilot):
        await until(lambda: app.chat.completer.complete("@"))
        await pilot.press(*"see @notes.txt", "enter")
        await until(lambda: server.requests)
    assert "MINE" in server.last.text


@pytest.mark.slow
@pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
async def test_an_open_review_gets_the_evidence_when_that_is_in(project, server):
    server.steps = [call("write_file", path="spare.py", content="x = 1\n")]
    async with chat(project) as (app, pilot):
        await enter(pilot, "/goal Add it --until sleep 1")
        await until(lambda: of_type(app.session, "goal_report"), 20)
        await enter(pilot, "/diff")
        await shows(app, "✓ spare.py")
        await shows(app, "○ spare.py")


async def test_a_command_that_is_typed_at_a_question_runs_and_leaves_it_open(project, server):
    server.steps = [call("ask_user", question="Which rate?", options=["Low", "High"])]
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "Which rate?", "High")
        await asyncio.sleep(READING_SECONDS)
        await pilot.press(*"/theme light", "enter")
        await until(lambda: app.theme == "light")
        await pilot.press(*"/usr/rate", "enter")
        await shows(app, "Done.")
    assert "/usr/rate" in server.last.text
    assert "/theme" not in server.last.text


def test_a_gap_parts_the_hunks_of_a_diff():
    diff = "@@ -1 +1 @@\n-a\n+b\n@@ -9 +9 @@\n-c\n+d\n@@ -20 +20 @@\n… 2 more lines"
    drawn = [strip.text.strip() for strip in render.draw_diff(diff, "text", 40, PALETTES["dark"])]
    assert drawn == ["1 - a", "1 + b", "⋮", "9 - c", "9 + d", "… 2 more lines"]


@pytest.mark.parametrize(("seconds", "shown"), [(59.4, "59 s"), (329, "5 min 29 s"), (7500, "2 h 5 min")])
def test_a_clock_counts_in_minutes_and_hours(seconds, shown):
    assert render.format_clock(seconds) == shown
