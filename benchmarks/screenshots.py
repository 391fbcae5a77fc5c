"""Makes the README's pictures, by playing the sample session in the real player.

python benchmarks/screenshots.py
"""

import asyncio
import re
from pathlib import Path

from pleat.frontends.tui.player import PlayerApp
from pleat.transcript import storage

ROOT = Path(__file__).resolve().parents[1]
FRAME_SECONDS = 1.5
FRAMES_AROUND = 3  # The animation shows this many stops before the compaction, and as many after it.


def picture(app: PlayerApp) -> str:
    """GitHub loads no font for an image, so the links to fonts are left out."""
    svg = re.sub(r"@font-face \{.*?\}", "", app.export_screenshot(title="pleat", simplify=True), flags=re.S)
    return svg.replace("<svg ", '<svg xml:space="preserve" ', 1)


def animation(frames: list[str]) -> str:
    """The frames lie on top of each other, and each is shown in its turn. The first is always there."""
    opening = frames[0][: frames[0].index(">") + 1]
    layers = [frames[0]]
    for number, frame in enumerate(frames[1:], 1):
        timing = f'keyTimes="0;{number / len(frames):.3f}" dur="{len(frames) * FRAME_SECONDS}s"'
        switch = (
            f'<animate attributeName="opacity" values="0;1" calcMode="discrete" {timing} repeatCount="indefinite"/>'
        )
        layers.append(f'<g opacity="0">{switch}{frame}</g>')
    return "\n".join([opening, *layers, "</svg>"])


async def take() -> None:
    app = PlayerApp(storage.read(ROOT / "transcripts/sample.jsonl")[0], "sample")
    async with app.run_test(size=(100, 26)) as pilot:
        compaction = app.playback.compactions[-1]
        frames = []
        for stop in range(compaction - FRAMES_AROUND, compaction + FRAMES_AROUND + 1):
            app.go(stop)
            await pilot.pause(0.3)
            frames.append(picture(app))
        (ROOT / "docs/compaction.svg").write_text(animation(frames))

        await pilot.resize_terminal(100, 34)
        app.go(len(app.playback.stops) - 1)
        await pilot.press("i", "down", "down")
        await pilot.pause(0.5)
        (ROOT / "docs/inspector.svg").write_text(picture(app))


if __name__ == "__main__":
    asyncio.run(take())
