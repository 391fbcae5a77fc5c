"""Estimating tokens with no network. The context corrects these counts by the server's own."""

import base64
import contextlib
import functools
import gzip
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from importlib.resources import files
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tiktoken import Encoding

MESSAGE = 4  # a chat template's marks around one message
IMAGE = 1600
_CHUNK = 4000  # characters; the encoder fails on a very long run of one kind
_TINY, _SHORT = 120, 8000  # characters
_PROSE = b"abcdefghijklmnopqrstuvwxyz "

# o200k_base's rule for splitting text, which belongs to the vocabulary.
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD, _SUFFIX = r"[^\r\n\p{L}\p{N}]?", r"(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_PATTERN = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

_encoding: "Future[Encoding]" = Future()
_claimed = threading.Lock()
_BY_BYTES = ContextVar("by_bytes", default=False)


def load() -> "Encoding":
    """Return the vocabulary. The first caller loads it, and any other waits for that."""
    if _claimed.acquire(blocking=False):
        from tiktoken import Encoding

        words = gzip.decompress((files("pleat") / "data/o200k_base.tiktoken.gz").read_bytes()).split()
        ranks = dict(zip(map(base64.b64decode, words[::2]), map(int, words[1::2]), strict=True))
        _encoding.set_result(Encoding("o200k_base", pat_str=_PATTERN, mergeable_ranks=ranks, special_tokens={}))
    return _encoding.result()


def load_meanwhile() -> None:
    if not _claimed.locked():
        threading.Thread(target=load, daemon=True).start()


def rough(text: str) -> int:
    """Return a floor that needs no vocabulary. Other tokenizers spend more than o200k on Chinese and on repeats."""
    size = len(text.encode(errors="replace"))
    return (2 * size - len(text) + 3) // 4


def count(text: str) -> int:
    """Return a text's tokens. The count is the same whether or not the vocabulary has been loaded yet."""
    return rough(text) if _BY_BYTES.get() or _floor_is_enough(text) else max(rough(text), encoded(text))


@contextlib.contextmanager
def by_bytes() -> Iterator[None]:
    """Make every count the quick floor, within the block."""
    before = _BY_BYTES.set(True)
    try:
        yield
    finally:
        _BY_BYTES.reset(before)


def _floor_is_enough(text: str) -> bool:
    """Return whether a text is tiny or is English prose, for which the floor is above the true count."""
    if len(text) <= _TINY:
        return True
    if len(text) > _SHORT or not text.isascii():
        return False
    other_characters = len(text.encode().translate(None, _PROSE))
    return other_characters < len(text) * 0.12 and text.count(" ") > len(text) / 12


@functools.lru_cache(4)  # A result is counted to see whether it fits, and then for the record.
def encoded(text: str) -> int:
    """Return a text's tokens by the vocabulary."""
    encode = load().encode_ordinary
    return sum(len(encode(text[at : at + _CHUNK])) for at in range(0, len(text), _CHUNK))


def head(text: str, tokens: int) -> str:
    """Return the longest start of a text that is within a budget, near enough."""
    text = text[: max(tokens, 0) * 4]
    while (size := count(text)) > tokens and text:
        text = text[: int(len(text) * tokens / size * 0.98)]
    return text


def tail(text: str, tokens: int) -> str:
    text = text[max(len(text) - max(tokens, 0) * 4, 0) :]
    while (size := count(text)) > tokens and text:
        text = text[len(text) - int(len(text) * tokens / size * 0.98) :]
    return text


def short(tokens: float) -> str:
    """Format a count for the screen: 310, 1.9k, 128k, 1.2M."""
    if abs(tokens) < 1000:
        return f"{tokens:.0f}"
    if abs(tokens) >= 999_500:
        return f"{tokens / 1e6:.1f}".removesuffix(".0") + "M"
    return f"{tokens / 1e3:.{int(abs(tokens) < 99_950)}f}".removesuffix(".0") + "k"
