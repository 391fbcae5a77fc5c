import os
from pathlib import Path

import pytest

from helpers import ROOT, until
from pleat.frontends.tui import welcome
from pleat.frontends.tui.player import PlayerApp
from pleat.models.client import build_body
from pleat.replay.importers import recording
from pleat.transcript import sessions
from screens import shows, text
from server import Step, call


@pytest.fixture
async def player(project):
    async with project.session() as recorded:
        await project.turn(
            recorded, *project.reads(3), call("compact"), Step("A needle.", [("bash", {"command": "touch ran"})])
        )
    (project.root / "ran").unlink()
    return PlayerApp(recording.load(recorded.path).events, "recording")


async def test_each_stop_is_exactly_what_the_model_was_sent(player, project, server):
    async with player.run_test() as pilot:
        for request in server.requests:
            assert build_body(player.playback.context.request()) == request.body
            await pilot.press("right")
        await shows(player, "Done.", "7/7")
        await pilot.press("left", "left", "left")
        assert build_body(player.playback.context.request()) == server.requests[3].body
        assert "needle" not in text(player)
    assert not (project.root / "ran").exists()


async def test_play_seek_search_compare_and_fork(player, project, server):
    async with player.run_test() as pilot:
        await pilot.press("plus", "plus", "plus", "space")
        await shows(player, "Done.", "paused 8×")
        await pilot.press("0", "slash", *"a needle", "enter")
        await shows(player, "A needle.", "6/7")
        await pilot.click("Timeline", offset=(1, 0))
        await pilot.press("c", "i")
        await shows(player, "before", "after", "goes")
        await pilot.press("enter", "down", "down")
        await shows(player, "[Pleat compacted")
        await pilot.press("escape", "home", "right", "f")
    fork = sessions.copy(player.return_value, project.config.settings, Path("recording"))
    async with project.session(fork) as forked:
        await project.turn(forked, say="Another way.")
    assert len(server.last.results) == 1


async def test_with_no_file_the_sessions_and_the_sample_are_offered(player, project):
    app = welcome.Dialog(
        lambda app: app.push_screen_wait(
            welcome.build_replay_picker(list(sessions.list_in_workspace(project.config.settings)))
        )
    )
    async with app.run_test() as pilot:
        await shows(app, "Do the work.", "The sample session")
        await pilot.press(*"sample", "enter")
        await until(lambda: app.return_value)
    assert app.return_value == recording.locate_sample()


@pytest.mark.parametrize(
    ("name", "keys"), [("rows", ["end"]), ("inspector", ["end", "i", "down", "down"]), ("comparison", ["c", "i"])]
)
async def test_the_look(name, keys):
    """To accept a change: UPDATE_SNAPSHOTS=1 pytest -k the_look, then read the diff."""
    app, snapshot = (
        PlayerApp(recording.load(ROOT / "tests/data/format-1.jsonl").events, "format-1"),
        ROOT / f"tests/data/{name}.screen",
    )
    async with app.run_test(size=(80, 24)) as pilot:
        await pilot.press(*keys)
        await pilot.wait_for_scheduled_animations()
        if os.environ.get("UPDATE_SNAPSHOTS"):
            snapshot.write_text(text(app) + "\n")
        assert text(app) + "\n" == snapshot.read_text()
