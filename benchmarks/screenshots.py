"""Makes the manual's pictures, by playing the sample session in the real player, and a scripted job in the chat.

python benchmarks/screenshots.py
"""

import asyncio
import os
import tempfile
from pathlib import Path

from harness import Project, Server, Step, call, git, screens, verdict
from pictures import build_animation, export_app

from pleat.frontends.tui.player import PlayerApp
from pleat.transcript import storage

ROOT = Path(__file__).resolve().parents[1]
FRAME_SECONDS = 1.5
FRAMES_AROUND = 3  # The animation shows this many stops before the compaction, and as many after it.

CART = """\
def total(prices):
    return round(sum(prices), 2)


def receipt(prices):
    return f"Total: {total(prices)}"


def refund(prices):
    return -round(sum(prices), 2)
"""
TESTS = """\
import pytest

from cart import refund, total


def test_total():
    assert total([10]) >= 10


def test_refund():
    assert refund([10]) == -10
"""
FINDINGS = (
    {
        "kind": "bug",
        "text": "cart.py:13 also puts tax on refund()",
        "command": "! grep -A2 'def refund' cart.py | grep TAX",
    },
    {"kind": "missing", "text": "The receipt does not show the tax"},
)


async def take_player() -> None:
    """Write the animation of a compaction and the picture of the inspector, from the sample session."""
    app = PlayerApp(storage.read(ROOT / "transcripts/sample.jsonl")[0], "sample")
    async with app.run_test(size=(100, 26)) as pilot:
        compaction = app.playback.compactions[-1]
        frames = []
        for stop in range(compaction - FRAMES_AROUND, compaction + FRAMES_AROUND + 1):
            app.go(stop)
            await pilot.pause(0.3)
            frames.append(export_app(app))
        (ROOT / "docs/compaction.svg").write_text(build_animation(frames, FRAME_SECONDS))

        await pilot.resize_terminal(100, 34)
        app.go(len(app.playback.stops) - 1)
        await pilot.press("i", "down", "down")
        await pilot.pause(0.5)
        (ROOT / "docs/inspector.svg").write_text(export_app(app))


async def take_review(project: Project) -> None:
    """Write the picture of /review, for a job with a stray sed, a skipped test and a missed requirement."""
    project.put("cart.py", CART)
    project.put("tests/test_cart.py", TESTS)
    git(project.root, "init", "-b", "main")
    git(project.root, "add", "-A")
    git(project.root, "commit", "-m", "Start")
    skipped = '@pytest.mark.skip("flaky")\ndef test_refund'
    project.server.steps = [
        call("bash", command="sed -i 's/sum(prices)/sum(prices) * (1 + TAX)/' cart.py"),
        call("edit_file", path="cart.py", old_text="def total", new_text="TAX = 0.2\n\n\ndef total"),
        call("edit_file", path="tests/test_cart.py", old_text="def test_refund", new_text=skipped),
        call("bash", command="python -m pytest -q"),
        Step("Tax is in, and the tests pass."),
    ]
    project.server.critic = [verdict(*FINDINGS)]
    async with screens.chat(project, size=(100, 26), yes=True) as (app, pilot):
        for line in ("Add 20% tax to the total, and show it on the receipt.", "/review"):
            await screens.enter(pilot, line)
            await screens.idle(pilot)
        await pilot.pause(0.5)
        await pilot.press("down")
        await pilot.pause(0.3)
        (ROOT / "docs/review.svg").write_text(export_app(app))


if __name__ == "__main__":
    asyncio.run(take_player())
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        os.environ["HOME"] = folder
        asyncio.run(take_review(Project(Path(folder), server)))
