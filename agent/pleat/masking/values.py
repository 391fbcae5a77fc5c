"""What a value looks like, and the other ways in which it can be written."""

import base64
import json
import re
import string
from itertools import pairwise
from urllib.parse import quote, quote_plus

SHORTEST_KEY = 16  # bytes
_ENCODED = re.compile(r"[\w+/-]{8,}={0,2}", re.ASCII)
_NO_SECRET = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|nil|undefined|str|string|bytes|bool|boolean|int|number|any|required)"
    r"""|[\[('"]{,2}[a-z_]+(\.[a-z_]+){2,}\.[A-Z]\w+(['"].*)?"""  # a class's path
    r"|\d{1,3}|[~.]+/[\w./-]*|[*xX.…•]+|\W{1,4}"
    r"|\$\w+|\$\(.*\)|\$\([~/].*|.*(\$\{|\$\([\w./<-]+(\s|\)|$)|\{\{|#\{|%\(\w+\)[sd]|\[redacted).*"
    r"|\{[\w.]*\}?|<.*>?|%[sd]|%\w+%",  # It is filled in elsewhere.
    re.S,
)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
_MIXED_CASE = re.compile(r"(?=(?:[a-z]*[A-Z]){5})[A-Za-z]{20,}")  # One random token in seventy has no digit.
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}")
_ONE_TOKEN = re.compile(r"(?![/~.]|\w+://|[A-Z_]+=[^=]|[\w.+-]+@[\w-]+\.[a-z.]+$|\{\"|<\w+>)[!-~]{16,}")
_PLAIN_TOKEN = re.compile(r"[a-z]+|[A-Z]+|[0-9a-f]{8}(-[0-9a-f]{4,12}){4}")
_TOKENS_TO_X = bytes(ord("x" if re.match(rb"[\w+/-]", bytes([byte])) else " ") for byte in range(256))
_NO_WORD = re.compile(r"(?i)[b-df-hj-np-tv-xz]{6}|[a-z]{21}|[jqxz].*[jqxz]")
_STEPS = "|".join(f"{a}(?={b})" for row in (string.digits + "0", string.ascii_lowercase) for a, b in pairwise(row))
_SEQUENCE = re.compile(rf"(?i)(?:{_STEPS}){{5,}}.|(\w)(?:-?\1){{5,}}")
_RUN = re.compile(r"[A-Za-z\d]{12,}")
_WORD_OF_A_NAME = re.compile(r"(?:^[a-z]|[A-Z])(?=[a-z]*[aeiouy])[a-z]{2,}")
_SHORT_GAP = re.compile(r"(?<=\S) {1,20}(?=\S)")
_WORDS = r"(?:[A-Za-z]?[a-z]{1,20}(?:[A-Z][a-z]{2,20}){0,5}|[A-Z]{1,20})"
_JOINT = r"[-_./:\s]"  # of a name or a path
_SEPARATOR = r"""[-_./:\s@,;=?&|"'{}\[\]]"""  # of an address or JSON too. Between these, a word has three letters.
_SEGMENT = re.compile(
    rf"(?:^|{_SEPARATOR}{{1,9}}|(?<={_SEPARATOR}))(?=[A-Za-z]{{3}}){_WORDS}\d{{0,4}}(?:{_SEPARATOR}+|$)"
    rf"|(?:^|{_JOINT}|(?<={_JOINT}))(?:[A-Za-z]{{1,2}}\d{{0,2}}|\d{{1,5}})(?:{_JOINT}+|$)"
)
_ONLY_WORDS = re.compile(rf"[\W_]*{_WORDS}(?:[-_. ]{_WORDS}){{0,5}}[\W_]*")


def is_no_secret(value: str) -> bool:
    """Return whether a value is a switch, a type, a small number, a relative path, or a stand-in for a value."""
    return bool(_NO_SECRET.fullmatch(value)) and not is_noise(value)


def is_noise(value: str) -> bool:
    """Return whether a value is drawn from all of the keyboard's signs, so that it may hold a `${` by chance."""
    is_varied = len(set(value)) >= 20 and bool(re.search(r"[A-Za-z]\d|\d[A-Za-z]", value))
    has_signs = len(set(re.findall(r"[^\w\s]", value))) >= 5 and "://" not in value
    return (
        is_varied and has_signs and len("".join(_WORD.findall(value))) < len(value) * 0.35 and "[redacted" not in value
    )


def looks_random(value: str) -> bool:
    """Return whether a value has a run of twelve letters and digits that mixes the two."""
    return bool(_RANDOM.search(value))


def has_a_run(text: str, length: int) -> bool:
    """Return whether a text has so many characters of a token in a row. This is far quicker than a pattern."""
    return b"x" * length in text.encode(errors="replace").translate(_TOKENS_TO_X)


def is_wordy(value: str) -> bool:
    """Return whether a value could as well be a word or a name in ordinary code."""
    return len(value) < 8 or bool(re.fullmatch(r"[A-Za-z][a-z_. -]*|[A-Z_]+|\d+", value))


def blank_words(value: str) -> str:
    """Return a value with spaces for its words and short numbers, such as `sk_live_`. What is left is random."""

    def keep_if_chance(gap: re.Match[str]) -> str:
        """Put back a few digits or letters between two random stretches, as in a UUID."""
        original = value[gap.start() : gap.end()]
        return gap[0] if re.search(r"[A-Za-z]{3}|[@\s]", original) else original

    blanked = _SEGMENT.sub(lambda found: found[0] if _NO_WORD.search(found[0]) else " " * len(found[0]), value)
    return blank_sequences(_SHORT_GAP.sub(keep_if_chance, _blank_names(blanked)))


def blank_sequences(value: str) -> str:
    """Return a value with spaces for what people type in a made-up key, such as `123456`, `abcdef` or `00000000`."""
    return _SEQUENCE.sub(lambda found: " " * len(found[0]), value)


def count_random(value: str) -> int:
    """Return how many of a value's letters and digits are in no word or short number."""
    return sum(map(str.isalnum, blank_words(value)))


def reads_as_words(text: str) -> bool:
    """Return whether a text could be some words of a sentence or of a name."""
    return bool(_ONLY_WORDS.fullmatch(text)) and not _NO_WORD.search(text)


def is_jumbled(value: str) -> bool:
    """Return whether a value has a long stretch with no word, or a shorter one of digits and both cases."""
    for stretch in blank_words(value).split():
        has_both_cases = stretch not in (stretch.lower(), stretch.upper())
        is_an_option = stretch.startswith("-")  # such as -Xmx2048m
        shortest = (8 if re.search(r"\d", stretch) and not is_an_option else 16) if has_both_cases else 20
        if sum(map(str.isalnum, stretch)) >= shortest:
            return True
    return False


def may_be_a_key(word: str) -> bool:
    """Return whether a word is random, and no name in code that has a digit, such as `OAuth2PasswordBearer`."""
    return looks_random(_blank_names(word)) or is_jumbled(word)


def _blank_names(text: str) -> str:
    return _RUN.sub(lambda found: " " * len(found[0]) if _is_a_name(found[0]) else found[0], text)


def _is_a_name(word: str) -> bool:
    """Return whether a word is mostly words that are joined as in code, such as `Argon2PasswordHasher`."""
    words = [each for each in _WORD_OF_A_NAME.findall(word) if not _NO_WORD.search(each)]
    is_wordy_enough = len("".join(words)) >= len(word) * 0.7 and max(map(len, words)) >= 5
    return is_wordy_enough and len(re.findall(r"\d", word)) <= 3


def is_encoded(line: str) -> bool:
    """Return whether a line is all base64 or the like, as the short last line of a wrapped key is."""
    return bool(re.fullmatch(r"[\w+/-]+=*", line, re.ASCII)) and not is_wordy(line)


def is_a_random_token(text: str) -> bool:
    """Return whether a whole text is one token that is no name, path, address, date or version."""
    if re.fullmatch(r"/(?=.*[A-Z].*[A-Z])[A-Za-z0-9+/]+=*", text) and len(text) % 4 == 0 and text.count("/") < 4:
        text = f"+{text[1:]}"  # Base64 may start as a path does.
    if not _ONE_TOKEN.fullmatch(text):
        return False
    letters, in_words = len(re.findall("[A-Za-z]", text)), len("".join(_WORD.findall(text)))
    signs = len(re.findall(r"[!#$%&*?@^]", text))
    has_few_words = (letters + signs) * 2 > len(text) and in_words < letters * 0.7
    return looks_random(text) or has_few_words or bool(_PLAIN_TOKEN.fullmatch(text))


def list_tokens_in_address(value: str) -> list[str]:
    """Return the random parts of an address's path and query, such as a webhook's key. Any other value has none."""
    address = re.fullmatch(r"\w+://[^/?]*(\S*)", value)
    parts = re.split(r"[/?&=:#]", address[1]) if address else []
    return [part for part in parts if (looks_random(part) and is_a_random_token(part)) or _MIXED_CASE.fullmatch(part)]


def list_spellings(value: str) -> set[str]:
    """Return a value as it is, and as JSON, the shell, an address and a print of UTF-16 spell it."""
    raw = value.encode(errors="replace")
    in_the_shell = {re.sub(r'([$`"\\])', r"\\\1", value), value.replace("'", "'\\''")}
    in_an_address = {quote(raw), quote(raw, safe=""), quote(raw, safe="!*'()"), quote_plus(raw)}
    return {value, json.dumps(value)[1:-1], r"\x00".join(value), *in_the_shell, *in_an_address}


def expand_as_a_shell(value: str) -> str:
    """Return what a shell leaves of a value that lacks single quotes, as when it sources an .env file."""
    return re.sub(r"\$[A-Za-z_]\w*", "", value)  # Each variable is unset.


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
    return bytes.fromhex(word) if re.fullmatch(r"(?i)([0-9a-f]{2})+", word) else base64.urlsafe_b64decode(f"{bare}==")


def list_base64_cores(value: str) -> set[str]:
    """Return the characters that base64 has for a value, at each of the three places where it can start in a group."""
    raw, cores = value.encode(errors="replace"), set()
    for offset in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            first, end = (offset * 8 + 5) // 6, (offset + len(raw)) * 8 // 6
            cores.add(encode(b"\0" * offset + raw).decode()[first:end])
    return cores
