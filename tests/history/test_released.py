"""What a released version has stored can still be reviewed and undone. Its data files must never change."""

import contextlib
import json
import sqlite3

from helpers import ROOT, read_tree
from pleat.config import paths
from pleat.history.storage import store


async def test_a_session_of_format_3(project, monkeypatch):
    monkeypatch.setattr(store, "KEEP_DAYS", 20_000)
    (folder := project.config.settings.context_compact.transcript_dir).mkdir(parents=True, exist_ok=True)
    text = (ROOT / "tests/data/format-3.jsonl").read_text().replace("/home/me/shop", str(project.root))
    (folder / "transcript_20270102_144110_abcd.jsonl").write_text(text)
    with contextlib.closing(sqlite3.connect(paths.ensure_project_folder(project.root) / "snapshots.db")) as database:
        database.executescript((ROOT / "tests/data/format-3.snapshots.sql").read_text())
    project.put("cart.py", "TAX = 1\n")
    project.put("old.txt", "old\n")
    before = read_tree(project.root)
    project.put("cart.py", "TAX = 2\n")
    (project.root / "old.txt").rename(project.root / "new.txt")
    project.put("new.txt", "new\n")

    hunks = json.loads((await project.invoke("review", "--json")).stdout)["hunks"]
    assert [(hunk["path"], hunk["call"].split()[0]) for hunk in hunks if hunk["checked"]] == [
        ("cart.py", "edit_file"),
        ("new.txt", "bash"),
        ("old.txt", "bash"),
    ]
    assert (await project.invoke("--continue", "-p", "/undo")).exit_code == 0
    assert read_tree(project.root) == before
