"""Records the README's animation: from a list of tasks to a pull request, in the real program.

python benchmarks/recording.py

The model is scripted. The real `gh` must be on PATH, and talks to a local stand-in for GitHub.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from harness import Project, Server, Step, call, forge, git, screens
from pictures import build_animation, export_terminal

from pleat.config import loading

ROOT = Path(__file__).resolve().parents[1]
FRAME_SECONDS = 4
SIZE = (20, 96)

FILES = {
    "cart.py": "def total(prices):\n    return round(sum(prices), 2)\n",
    "stock.py": "def take(stock, count):\n    return stock - count\n",
    "test_cart.py": "from cart import total\n\n\ndef test_empty():\n    assert total([]) == 0\n",
    "test_stock.py": "from stock import take\n\n\ndef test_take():\n    assert take(3, 5) == -2\n",
    ".gitignore": "__pycache__/\nTODO.md\n",
    "TODO.md": "- [ ] Add 20% tax to the total\n- [ ] Never let stock go below zero\n- [ ] Show prices in euros\n",
}
TAX_TEST = "from cart import total\n\n\ndef test_tax():\n    assert total([10]) == 12\n"


def write_script(server: Any, may_finish: threading.Event) -> None:
    """Script three tasks: one that succeeds, one that has to change a test, and one that asks a question."""
    run_tests = call("bash", command="pytest -q")
    server.routes = {
        "20% tax": [
            call("edit_file", path="cart.py", old_text="sum(prices)", new_text="sum(prices) * 1.2"),
            call("write_file", path="test_tax.py", content=TAX_TEST),
            run_tests,
            Step("The total now includes 20% tax, and a new test covers it.", before=may_finish.wait),
        ],
        "below zero": [
            call("edit_file", path="stock.py", old_text="stock - count", new_text="max(stock - count, 0)"),
            call("edit_file", path="test_stock.py", old_text="-2", new_text="0"),
            run_tests,
            Step("Stock now stops at zero.", before=may_finish.wait),
            Step("An old test expected negative stock, so I changed it."),
        ],
        "in euros": [call("ask_user", question="Should the euro sign come before or after the amount?")],
    }
    server.descriptions = [Step("Add 20% tax to the total\n\n`total()` now adds 20% tax before it rounds.")]


def set_up(home: Path, server: Any) -> Path:
    """Make a repository with a remote, and the user's settings. Return the repository."""
    project = Project(home, server)
    for name, text in FILES.items():
        project.put(name, text)
    shop = Path(project.root).rename(home / "shop")
    loading.get_user_file().parent.mkdir(parents=True)
    loading.get_user_file().write_text(json.dumps({"llm": project.settings["llm"]}))
    address = f"https://{forge.HOST}/acme/shop.git"
    git(home, "init", "--bare", "remote.git")
    for command in (
        "init -b main",
        "config user.name Test",
        "config user.email test@example.com",
        f"config url.{home}/remote.git.pushInsteadOf {address}",
        f"remote add origin {address}",
        "add -A",
        "commit -m Start",
        "push origin main",
    ):
        git(shop, *command.split())
    return shop


def record(terminal: Any, may_finish: threading.Event) -> list[str]:
    """Work through the tasks as a user would, and return a picture of each stage."""
    frames = []

    def press(keys: str, *expected: str, title: str = "") -> None:
        terminal.type(keys)
        terminal.shows(*expected)
        time.sleep(1)
        terminal.shows(*expected)
        if title:
            frames.append(export_terminal(terminal.screen, title))

    press("PS1='$ '; clear\r", "$")
    press("cat TODO.md\r", "euros")
    press('pleat --tasks TODO.md --until "pytest -q"\r', "pleat board", title="1. Start a list of tasks")
    press("pleat board\r", "2 working", "euro sign", title="2. Each task works on its own branch")
    may_finish.set()
    press("", "goal met", "needs review", title="3. The board shows which tasks need you")
    press("\x1b[B\x1b[B", "goal met")
    press("\x12", "cart.py:2")
    press("\x1b[B", "fails without it", title="4. The review: the tests fail without this change")
    press("\x1b", "Ask for anything")
    press("/pr\r", "How it was verified", title="5. Edit the pull request")
    press("\x13", "pull/1")
    press("\x04", "pull request", title="6. The pull request is open")
    press("\x1b", "$")
    return frames


def stop_sessions(shop: Path) -> None:
    for line in subprocess.check_output(["pleat", "sessions", "--json"], cwd=shop).splitlines():
        subprocess.run(["pleat", "stop", json.loads(line)["id"]], cwd=shop, capture_output=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Server() as server, forge.Forge(folder):
        os.environ |= {"HOME": folder, "COLORTERM": "truecolor", "GH_HOST": forge.HOST}
        os.environ |= {"GH_ENTERPRISE_TOKEN": "made-up-0f3a9c51d7e2b846"}
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        write_script(server, may_finish := threading.Event())
        shop = set_up(Path(folder), server)
        try:
            with screens.Terminal(["sh", "-i"], SIZE, shop) as terminal:
                frames = record(terminal, may_finish)
        finally:
            stop_sessions(shop)
    (ROOT / "docs/tasks.svg").write_text(build_animation(frames, FRAME_SECONDS))


if __name__ == "__main__":
    main()
