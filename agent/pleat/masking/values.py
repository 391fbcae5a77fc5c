"""What a value looks like."""

import re

from pleat.masking.words import blank_names, blank_words

_NO_SECRET = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|nil|undefined|str|string|bytes|bool|boolean|int|number|any|required)"
    r"""|[\[('"]{,2}[a-z_]+(\.[a-z_]+){2,}\.[A-Z]\w+(['"].*)?"""  # a class's path
    r"|\d{1,3}|[~.]+/[\w./-]*|[*xX.…•]+|\W{1,4}"
    r"|\$\w+|\$\(.*\)|\$\([~/].*|.*(\$\{|\$\([\w./<-]+(\s|\)|$)|\{\{|#\{|%\(\w+\)[sd]|\[redacted).*"
    r"|\{[\w.]*\}?|<.*>?|%[sd]|%\w+%",  # It is filled in elsewhere.
    re.S,
)
_ADDRESS_OR_PATTERN = re.compile(r"://|a-z|A-Z|0-9|\\[dws]|\[redacted")
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
_MIXED_CASE = re.compile(r"(?=(?:[a-z]*[A-Z]){5})[A-Za-z]{20,}")  # One random token in seventy has no digit.
_WORD = re.compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}")
_ONE_TOKEN = re.compile(r"(?![/~.]|\w+://|[A-Z_]+=[^=]|[\w.+-]+@[\w-]+\.[a-z.]+$|\{\"|<\w+>)[!-~]{16,}")
_PLAIN_TOKEN = re.compile(r"[a-z]+|[A-Z]+|[0-9a-f]{8}(-[0-9a-f]{4,12}){4}")
_TOKENS_TO_X = bytes(ord("x" if re.match(rb"[\w+/-]", bytes([byte])) else " ") for byte in range(256))


def is_no_secret(value: str) -> bool:
    """Return whether a value is a switch, a type, a small number, a relative path, or a stand-in for a value."""
    return bool(_NO_SECRET.fullmatch(value)) and not is_noise(value)


def is_noise(value: str) -> bool:
    """Return whether a value is drawn from all of the keyboard's signs, so that it may hold a `${` by chance."""
    is_varied = len(set(value)) >= 20 and bool(re.search(r"[A-Za-z]\d|\d[A-Za-z]", value))
    has_signs = len(set(re.findall(r"[^\w\s]", value))) >= 5
    has_few_words = len("".join(_WORD.findall(value))) < len(value) * 0.35
    return is_varied and has_signs and has_few_words and not _ADDRESS_OR_PATTERN.search(value)


def looks_random(value: str) -> bool:
    """Return whether a value has a run of twelve letters and digits that mixes the two."""
    return bool(_RANDOM.search(value))


def has_a_run(text: str, length: int) -> bool:
    """Return whether a text has so many characters of a token in a row. This is far quicker than a pattern."""
    return b"x" * length in text.encode(errors="replace").translate(_TOKENS_TO_X)


def is_wordy(value: str) -> bool:
    """Return whether a value could as well be a word or a name in ordinary code."""
    return len(value) < 8 or bool(re.fullmatch(r"[A-Za-z][a-z_. -]*|[A-Z_]+|\d+", value))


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
    return looks_random(blank_names(word)) or is_jumbled(word)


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
