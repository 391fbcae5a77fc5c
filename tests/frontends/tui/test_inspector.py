from helpers import of_type
from pleat.context.journal import Journal
from pleat.transcript import storage
from screens import chat, enter, idle, shows, shows_line


async def test_items_can_be_folded_restored_and_pinned_and_it_all_survives_a_resume(project, server):
    server.steps = [*project.reads(1, 400), *project.reads(1, 20_000, "big")]
    async with chat(project, size=(120, 44)) as (app, pilot):
        await enter(pilot, "Go.")
        await idle(pilot)
        await enter(pilot, "/context")
        await shows(app, "the system prompt", "schemas", "read_file src/big0.py", "context by step", "never compacting")
        context, whole = app.session.context, app.session.context.tokens
        await pilot.press("s", "f")
        await shows(app, "[folded #6: read_file src/big0.py", "value_big0_1 =")
        assert context.tokens < whole / 2
        await pilot.press("r")
        await idle(pilot)
        assert context.tokens == whole
        await pilot.press("p", "f")
        await shows_line(app, "#6", "pinned", "unpin")
    assert Journal(storage.read(app.session.path)[0]).context.request() == context.request()
    assert context.pinned == {6}


async def test_a_compaction_can_be_previewed_made_and_its_summary_edited(project, server):
    server.steps = project.reads(4)
    async with chat(project) as (app, pilot):
        await enter(pilot, "Go.")
        await idle(pilot)
        await pilot.press("ctrl+t", "c")
        await shows(app, "before", "after", "goes", "stays")
        await shows_line(app, "summary", "at most")
        assert not server.summaries
        assert not of_type(app.session, "compaction")
        await pilot.press("enter")
        await shows(app, "in the brief")
        await pilot.press("e", *"Mine. ", "ctrl+s")
        await idle(pilot)
        await pilot.press("escape")
        await enter(pilot, "Next.")
        await idle(pilot)
    assert "<summary>\nMine. SUMMARY-0" in server.last.text
