"""The other ways in which a value can be written."""

import base64
import json
import re
from urllib.parse import quote, quote_plus

from pleat.masking.values import is_wordy

SHORTEST_KEY = 16  # bytes
TO_PLAIN_BASE64 = str.maketrans("-_", "+/")  # from the alphabet that is safe in an address
_ENCODED = re.compile(r"[\w+/-]{8,}={0,2}", re.ASCII)


def list_spellings(value: str) -> set[str]:
    """Return a value as it is, and as JSON, the shell, an address and a print of UTF-16 spell it."""
    raw = value.encode(errors="replace")
    in_the_shell = {re.sub(r'([$`"\\])', r"\\\1", value), value.replace("'", "'\\''")}
    in_an_address = {quote(raw), quote(raw, safe=""), quote(raw, safe="!*'()"), quote_plus(raw)}
    return {value, json.dumps(value)[1:-1], r"\x00".join(value), *in_the_shell, *in_an_address}


def list_shell_remains(value: str) -> list[str]:
    """Return what a shell leaves of a value that lacks single quotes, as when it sources an .env file."""
    pieces = re.split(r"[&|;<>()` \t]+", value) if re.fullmatch(r"[^\n/=]+", value) else []
    telling = [piece for piece in pieces if len(piece) >= 6 and re.search(r"\d[A-Za-z]", piece) and not piece.islower()]
    expanded = re.sub(r"\$[A-Za-z_]\w*", "", value)  # Each variable is unset.
    return telling if is_wordy(expanded) else [*telling, expanded]


def list_encodings(value: str) -> set[str]:
    """Return a value in base64, in hex and as a program prints bytes, and the same for the bytes that it encodes."""
    raw = value.encode(errors="replace")
    found = {*list_base64_cores(value), raw.hex(), " ".join(map(str, raw))}
    if len(key := _decode(value)) >= SHORTEST_KEY and not key.isascii():  # A text is learnt as a value of its own.
        found |= {base64.b64encode(key).decode(), key.hex(), " ".join(map(str, key)), repr(key)[2:-1]}
    return found


def list_decoded(value: str) -> list[str]:
    """Return the texts that a value holds in base64 or hex, as `Basic dXNlcjpwYXNz` does."""
    texts = (_decode(word).decode(errors="replace").strip() for word in re.findall(r"[\w+/.-]+=*", value))
    return [text for text in texts if text.isascii() and len(text) >= 6 and "".join(text.split()).isprintable()]


def _decode(word: str) -> bytes:
    """Return the bytes that a word stands for in hex or in either kind of base64, or none if it is neither."""
    if not _ENCODED.fullmatch(word) or len(bare := word.rstrip("=")) % 4 == 1:
        return b""
    if re.fullmatch(r"(?i)([0-9a-f]{2})+", word):
        return bytes.fromhex(word)
    return base64.b64decode(f"{bare.translate(TO_PLAIN_BASE64)}==")


def list_base64_cores(value: str) -> set[str]:
    """Return the characters that base64 has for a value, at each of the three places where it can start in a group."""
    raw, cores = value.encode(errors="replace"), set()
    for offset in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            first, end = (offset * 8 + 5) // 6, (offset + len(raw)) * 8 // 6
            cores.add(encode(b"\0" * offset + raw).decode()[first:end])
    return cores
