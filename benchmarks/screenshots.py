"""Makes the README's pictures from the real app, playing the demo's script.

python benchmarks/screenshots.py
"""

import asyncio
import re
from pathlib import Path
from typing import Any

from demo import shop

from pleat.frontends.tui.app import ChatApp
from pleat_tools.sandbox.sandbox import best_back_end

DOCS = Path(__file__).resolve().parents[1] / "docs"


async def take(project: Any) -> None:
    def save(name: str) -> None:
        picture = re.sub(r"@font-face \{.*?\}", "", app.export_screenshot(title="pleat", simplify=True), flags=re.S)
        (DOCS / f"{name}.svg").write_text(picture.replace("<svg ", '<svg xml:space="preserve" ', 1))

    app = ChatApp(project.config, prompt="make the cart total include tax", yes=best_back_end().name != "bubblewrap")
    async with app.run_test(size=(100, 32)) as pilot:
        while project.server.steps or app.session.busy:
            await pilot.pause(0.2)
        await pilot.pause(0.5)
        save("chat")
        await pilot.resize_terminal(100, 40)
        await pilot.press("ctrl+t", "down", "down", "down")
        await pilot.pause(0.5)
        save("inspector")


if __name__ == "__main__":
    with shop() as demo:
        asyncio.run(take(demo))
