import pytest

from helpers import until
from screens import chat, enter, shows, shows_line
from server import call


@pytest.mark.slow
async def test_a_hunk_is_read_reverted_brought_back_and_commented_on(shop, server):
    server.steps = [call("bash", command="sed -i 's/, 2)/, 3)/' cart.py")]
    async with chat(shop, yes=True) as (app, pilot):
        await enter(pilot, "Round the total to mills.")
        await shows(app, "changed cart.py +2 −2 in 2 places", " 2 +     return round(sum(prices), 3)", "Done.")
        await enter(pilot, "/diff")
        await shows(app, "This session: 1 file, +2 −2", "? cart.py:10 +1 −1 bash")
        await shows_line(app, "! ", "changed", "no check", "cart.py")
        await pilot.press("down", "down", "down", "w")
        await shows(app, "> Round the total to mills.")
        await pilot.press("w", "r")
        await shows(app, "1 file, +1 −1")
        assert "-round(sum(prices), 2)" in (shop.root / "cart.py").read_text()
        await pilot.press("u")
        await shows(app, "1 file, +2 −2")
        await pilot.press("down", "c", *"why?", "enter")
        await until(lambda: "On cart.py:10: why?" in server.last.text)
        assert "return -round(sum(prices), 3)" in server.last.messages[-1]["text"]


@pytest.mark.slow
async def test_a_revert_moves_on_to_the_next_hunk_even_if_a_flag_goes_too(project, server):
    project.put("test_a.py", "assert 1\n")
    server.steps = [call("bash", command="rm test_a.py; echo 1 > u.py; echo 2 > v.py; echo 3 > w.py")]
    async with chat(project, yes=True) as (app, pilot):
        await enter(pilot, "Go.")
        await shows(app, "Done.")
        await enter(pilot, "/diff")
        await shows(app, "4 files")
        entries = app.screen.query_one("#entries")
        labels = [str(option.prompt) for option in entries.options]
        await pilot.press(*["down"] * next(n for n, label in enumerate(labels) if label.startswith("? test_a.py")), "r")
        await shows(app, "3 files")
        assert entries.option_count < len(labels) - 1
        await pilot.press("r")
        await shows(app, "2 files")
        assert sorted(path.name for path in project.root.glob("*.py")) == ["test_a.py", "v.py", "w.py"]
