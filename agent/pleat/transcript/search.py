"""Searching what the user and the model have said, across many transcripts. Tools' output is left out."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path

from pleat.transcript.sessions import Listing
from pleat_tools.support import ripgrep
from pleat_tools.support.text import one_line

MOST_WORDS = 8
FILES_AT_ONCE = 500
_START_OF_TEXT = r'^\{"type": ?"(?:user|reply)",[^{]{0,120}?"text": ?"'
_CHARACTER = r'(?:[^"\\]|\\.)'  # one, in a JSON string


def search(listings: list[Listing], query: str) -> dict[Path, str]:
    """Return the transcripts of the sessions in which every word of a query was said, each with a passage."""
    found = {listing.path: "" for listing in listings}
    labels = {each.path: f"{each.id} {each.title} {each.status.branch} {each.status.question}" for each in listings}
    for word in query.split()[:MOST_WORDS]:
        passages = _find_word(word[:200], list(found))
        matching = (path for path in found if path in passages or word.casefold() in labels[path].casefold())
        found = {path: found[path] or passages.get(path, "") for path in matching}
    return found


def _find_word(word: str, transcripts: list[Path]) -> dict[Path, str]:
    """Return the first passage with a word in each transcript that has one."""
    stored = json.dumps(word, ensure_ascii=False)[1:-1]
    literal = "".join(f"\\x{{{ord(character):x}}}" for character in stored)
    pattern = f"{_START_OF_TEXT}{_CHARACTER}*?{literal}"
    command = [ripgrep.find_program() or "rg", "--no-config", "--ignore-case", "--text", "--max-count=1", "--null"]
    passages = {}
    for start in range(0, len(transcripts), FILES_AT_ONCE):
        some = transcripts[start : start + FILES_AT_ONCE]
        printed = subprocess.run([*command, "--with-filename", "-e", pattern, "--", *some], capture_output=True).stdout
        for row in printed.split(b"\n")[:-1]:
            name, _, line = row.partition(b"\0")
            with contextlib.suppress(ValueError):  # The line is damaged, or is still being written.
                passages[Path(os.fsdecode(name))] = _cut_passage(json.loads(line)["text"], word)
    return passages


def _cut_passage(text: str, word: str) -> str:
    found = re.search(re.escape(word), text, re.I)
    start = max(found.start() - 30, 0) if found else 0
    return ("…" if start else "") + one_line(text[start:], 200)
