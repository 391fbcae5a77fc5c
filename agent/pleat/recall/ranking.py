"""Ordering texts by how well they answer a query."""

import functools
import math
import re
from importlib.resources import files
from typing import TypeVar

from pleat_tools.support.text import one_line

K = TypeVar("K")
_HAN = r"\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_HAN}]+|[^\W{_HAN}](?:[^\s{_HAN}]*[^\W{_HAN}])?")
_ENDING = re.compile(r"(?<=[a-z]{4})(?:ations?|ments?|ies|ied|ers?|ly|[ey])$|(?<=[a-z]{3})(?:ing|ed|es|(?<!s)s)$")
_FILLER = re.compile(
    r"a|about|an|and|any|are|as|at|be|by|can|did|do|does|for|from|get|has|have|how|i|if|in|is|it|me|my|of|on|or|our"
    r"|should|so|that|the|there|this|to|use|was|we|were|what|when|where|which|who|why|with|you"
    r"|they|them|their|its|am|been|being|will|would|could|not|but|just|really|again|still|need|ca|wo|up|some"
)


def terms(query: str) -> list[str]:
    """Words without their endings, and Chinese in overlapping pairs."""
    found: list[str] = []
    for word in _WORD.findall(re.sub(r"(?:n['’]t|['’]\w{1,2})\b", "", query.lower())):
        if re.match(f"[{_HAN}]", word):
            found += [word[n : n + 2] for n in range(max(len(word) - 1, 1))]
        elif not _FILLER.fullmatch(word):
            found.append(_stem(word))
    return list(dict.fromkeys(found))[:12]


def _stem(word: str) -> str:
    stem = _ENDING.sub("", word) if word.isalpha() else word
    return stem[:-1] if stem != word and re.search(r"..([bgmnprt])\1$", stem) else stem


@functools.cache
def _synonyms() -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for line in (files("pleat") / "data/synonyms.txt").read_text().splitlines()[1:]:
        for stem in (stems := set(map(_stem, line.split()))):
            found.setdefault(stem, set()).update(stems - {stem})
    return found


def best(texts: dict[K, str], query: str, most: int) -> list[K]:
    """BM25, with the whole query found as it stands above all else. Ties keep their order."""
    lowered = {key: f"{key if isinstance(key, str) else ''} {text}".lower() for key, text in texts.items()}
    average = sum(map(len, lowered.values())) / max(len(lowered), 1)
    scores = {key: 100.0 * (query.strip().lower() in text) for key, text in lowered.items()}

    def weigh(term: str, share: float) -> dict[K, float]:
        # A short word inside a longer one is chance, like "port" in "report".
        pattern = re.compile(
            rf"{re.escape(term)}(?<![a-z].{{{len(term)}}})" if len(term) < 5 and term.isascii() else re.escape(term)
        )
        counts = {key: count for key, text in lowered.items() if term in text and (count := len(pattern.findall(text)))}
        rarity = share * math.log(1 + (len(lowered) - len(counts) + 0.5) / (len(counts) + 0.5))
        return {key: rarity * n * 2.2 / (n + 0.6 + 0.6 * len(lowered[key]) / average) for key, n in counts.items()}

    for term in terms(query):
        found = [weigh(term, 1), *(weigh(other, 0.5) for other in _synonyms().get(term, ()))]
        for key in set().union(*found):
            scores[key] += max(each.get(key, 0) for each in found)
    return sorted((key for key in scores if scores[key]), key=lambda key: -scores[key])[:most]


def snippet(text: str, query: str) -> str:
    wanted = (query.strip(), *sorted(terms(query), key=len, reverse=True))
    at = next((found.start() for term in wanted if (found := re.search(re.escape(term), text, re.I))), 0)
    start = max(at - 80, text.rfind("\n", 0, at) + 1)
    return one_line(text[start : at + 200], 240)
