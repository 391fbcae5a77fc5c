"""Ordering texts by how well they answer a query."""

import math
import re
from typing import TypeVar

from pleat_tools.output import one_line

K = TypeVar("K")
_HAN = r"\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_FILLER = re.compile(
    r"a|about|an|and|any|are|as|at|be|by|can|did|do|does|for|from|get|has|have|how|i|if|in|is|it|me|my|of|on|or|our"
    r"|should|so|that|the|there|this|to|use|was|we|were|what|when|where|which|who|why|with|you|s|t"
)


def terms(query: str) -> list[str]:
    """Words without their endings, and Chinese in overlapping pairs."""
    found: list[str] = []
    for word in re.findall(
        rf"[{_HAN}]+|[^\W{_HAN}](?:[^\s{_HAN}]*[^\W{_HAN}])?", re.sub(r"['’]s\b", "", query.lower())
    ):
        if re.match(f"[{_HAN}]", word):
            found += [word[n : n + 2] for n in range(max(len(word) - 1, 1))]
        elif not _FILLER.fullmatch(word):
            found.append(
                re.sub(r"(?<=[a-z]{4})(?:ations?|ments?|ing|ies|ied|ers?|e[sd]|ly|[esy])$|(?<=[a-z]{3})s$", "", word)
            )
    return list(dict.fromkeys(found))[:12]


def best(texts: dict[K, str], query: str, most: int) -> list[K]:
    """BM25 over substrings, with the whole query found as it stands above all else. Ties keep their order."""
    lowered = {key: f"{key if isinstance(key, str) else ''} {text}".lower() for key, text in texts.items()}
    average = sum(map(len, lowered.values())) / max(len(lowered), 1)
    scores = {key: 100.0 * (query.strip().lower() in text) for key, text in lowered.items()}
    for term in terms(query):
        counts = {key: count for key, text in lowered.items() if (count := text.count(term))}
        rarity = math.log(1 + (len(lowered) - len(counts) + 0.5) / (len(counts) + 0.5))
        for key, count in counts.items():
            scores[key] += rarity * count * 2.2 / (count + 1.2 * (0.5 + 0.5 * len(lowered[key]) / average))
    return sorted((key for key in scores if scores[key]), key=lambda key: -scores[key])[:most]


def snippet(text: str, query: str) -> str:
    wanted = (query.strip(), *sorted(terms(query), key=len, reverse=True))
    at = next((found.start() for term in wanted if (found := re.search(re.escape(term), text, re.I))), 0)
    start = max(at - 80, text.rfind("\n", 0, at) + 1)
    return one_line(text[start : at + 200], 240)
