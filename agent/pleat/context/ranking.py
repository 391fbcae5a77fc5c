"""Ordering texts by how well they answer a query, with SQLite's full-text search."""

import contextlib
import re
import sqlite3
from typing import TypeVar

from pleat_tools.support.text import one_line

K = TypeVar("K")
MOST_TERMS = 12

# Patterns with these ranges take 5 ms to compile, so that waits until they are used.
_HAN = r"\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = rf"[{_HAN}]+|[^\W{_HAN}](?:[^\s{_HAN}]*[^\W{_HAN}])?"
_HAN_RUN = f"[{_HAN}]+"
_CAMEL_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])")


def split_terms(query: str) -> list[str]:
    """Return a query's words, the longest first. Chinese has no spaces, so it is taken in overlapping pairs."""
    words: list[str] = []
    for word in re.findall(_WORD, query):
        words += _pairs(word) if re.match(_HAN_RUN, word) else [word]
    return sorted(dict.fromkeys(words), key=len, reverse=True)[:MOST_TERMS]


def rank_texts(texts: dict[K, str], query: str, most: int) -> list[K]:
    """Return the keys of the best texts: first those that hold the whole query, then the rest by BM25."""
    keys = list(texts)
    documents = [f"{key} {text}" if isinstance(key, str) else text for key, text in texts.items()]
    phrases = ('"' + _spaced(term).replace('"', '""') + '"' for term in split_terms(query))
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize='porter unicode61')")
        database.executemany("INSERT INTO texts(rowid, text) VALUES (?, ?)", enumerate(map(_spaced, documents)))
        select = "SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY bm25(texts), rowid"
        ranked = [row for (row,) in database.execute(select, [" OR ".join(phrases) or '""'])]
    whole = query.strip().lower()
    exact = {n for n, document in enumerate(documents) if whole in document.lower()}
    order = sorted(dict.fromkeys([*ranked, *sorted(exact)]), key=lambda n: n not in exact)
    return [keys[n] for n in order[:most]]


def cut_snippet(text: str, query: str) -> str:
    wanted = (query.strip(), *split_terms(query))
    at = next((found.start() for term in wanted if (found := re.search(re.escape(term), text, re.I))), 0)
    start = max(at - 80, text.rfind("\n", 0, at) + 1)
    return one_line(text[start : at + 200], 240)


def _pairs(run: str) -> list[str]:
    return [run[n : n + 2] for n in range(max(len(run) - 1, 1))]


def _spaced(text: str) -> str:
    """Return a text with spaces in camelCase and Chinese, since SQLite splits words only at those."""
    text = _CAMEL_JOINT.sub(" ", text.replace("\0", " "))
    return text if text.isascii() else re.sub(_HAN_RUN, lambda run: f" {' '.join(run[0])} ", text)
