"""The loss check: which identifiers a compaction drops, and which of them its summary missed."""

import re
from collections import Counter
from collections.abc import Iterable

from pleat.config.schema import BUILT_IN_PATTERNS

_START = r"(?<![\w./:@-])"
_EXTENSIONS = (
    "py|pyi|js|jsx|ts|tsx|mjs|go|rs|java|kt|c|h|cc|cpp|hpp|cs|rb|php|swift|sh|sql|html|css|scss|vue|md|txt|rst"
    "|json|jsonl|ya?ml|toml|ini|cfg|conf|xml|csv|lock|log|proto|tf|env"
)
PATTERNS = {
    "file_paths": rf"{_START}(?:~?/?(?:[\w.@-]+/)+[\w.-]*\w\.[a-z]\w{{0,5}}|[\w-][\w.-]*\.(?:{_EXTENSIONS}))(?![\w(/])",
    "resource_ids": (
        r"\b(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|arn:[\w:/.-]+\w|(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{7,40}"
        r"|[a-z]{1,8}[-_](?=[A-Za-z]*\d)[A-Za-z0-9]{6,40}|[A-Z]{2,10}-\d{2,})\b|https?://[\w./:%#?=&@~+-]*[\w/]"
    ),
    "api_parameters": rf"{_START}(?:--[a-z][\w-]+=[\w./:-]*\w|[A-Za-z_]\w{{2,}}=(?:\d[\w.]*\w|\d|[Tt]rue|[Ff]alse)\b)",
    "versions": rf"{_START}(?:[A-Za-z][\w-]*(?:==|@|>=))?v?\d+\.\d+\.\d+(?:-[a-z]+[\w.]*\w)?(?![\w]|\.\d)",
    "todo_state": r"\b(?:TODO|FIXME): [^\n]{3,80}|(?<=- )\[[ x]\] [^\n]{3,80}",
}


def rank(texts: Iterable[tuple[str, int]], patterns: Iterable[str]) -> list[str]:
    """Return the identifiers in some texts, the most used and the most recent first.

    Texts come oldest first, each with a weight. The user's own expressions rank above the built-in ones, and
    are in addition to them unless `patterns` names some of those.
    """
    own = [re.compile(pattern) for pattern in patterns if pattern not in BUILT_IN_PATTERNS]
    named = [name for name in patterns if name in BUILT_IN_PATTERNS] or (BUILT_IN_PATTERNS if own else ())
    built_in = [re.compile(PATTERNS[name], re.ASCII) for name in named]
    score: Counter[str] = Counter()
    texts = list(texts)
    for position, (text, weight) in enumerate(texts, 1):
        words = re.sub(r"\S{400,}", " ", text)  # a blob holds no identifiers, and would slow the patterns down
        for boost, expressions, source in ((1000, own, text), (1, built_in, words)):
            found = (match[0] for expression in expressions for match in expression.finditer(source))
            for identifier in dict.fromkeys(identifier for identifier in found if identifier.strip()):
                score[identifier] += boost * weight * (100 + 100 * position // len(texts))
    return [identifier for identifier, _ in score.most_common()]


def find_missing(identifiers: list[str], text: str) -> list[str]:
    """Return those that a text lacks. `v1.2.3` is not in `v1.2.30`, nor `a.py` in `data.py`."""

    def holds(identifier: str) -> bool:
        splits_no_word = r"(?:(?<!\w)|(?!\w))"
        pattern = splits_no_word + re.escape(identifier) + splits_no_word
        return identifier in text and bool(re.search(pattern, text, re.ASCII))

    return [identifier for identifier in identifiers if not holds(identifier)]
