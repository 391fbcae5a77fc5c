"""The syntaxes that have a place for a secret, such as an address, a command's option or a key's field."""

import re
from collections.abc import Iterator

from pleat.masking.values import is_no_secret, may_be_a_key

_IN_PLACE = {
    "PASSWORD": re.compile(r"://[^\s/:@\"']*:([^\s/\"']+)@(?=[\w\[])"),
    "LOGIN": re.compile(
        r"(?:curl .{0,200}?(?:-u|--user) ['\"]?[\w.@-]+:"
        r"|mysql\w{,20}(?:\.exe)?(?=[ '\"]).{0,200}[ '\"]-p)([^\s'\"]{4,})"
    ),
    "AUTH": re.compile(  # a user and a password, as requests and smtplib take them
        r"""(?:(?:auth|AUTH|Auth|login)(?:["']? ?[=:] ?)?[(\[])\s*["'][^"'\n]{1,100}["'],\s*"""
        r"""["'](?!(?:[A-Za-z_.-]{,11}|oauth\d|[a-z._-]*[/:](?:[a-z/:._-]|/v\d)*|https?://[^"']*)["'])([^"'\s]{6,200})["']"""
    ),
    "DSN": re.compile(r":([^\s:/\"']{4,200})@tcp\("),
    "PGPASS": re.compile(r"(?m)^[\w.*-]{1,100}:(?:\d{4,5}|\*):[\w*-]+:[\w*-]+:(\S+)$"),
    "TOKEN": re.compile(r"://(?=[\w-]*\d|[\w-]{20})([\w-]{12,})(?::[\w-]{0,15})?@"),
    # Bundler, Yarn and Poetry keep a registry's login under its host's name, or under a heading.
    "REGISTRY": re.compile(
        r"""(?:(?:BUNDLE_\w+__\w+|npmAuthIdent): ["']?(?:[\w.@-]+:)?|\[pypi-token\]\s+[\w-]+ = ")([^\s"']{8,})"""
    ),
    "AUTHORIZATION": re.compile(
        r"(?:Bearer|[Aa]uthorization\W{1,4}(?:Basic|[Tt]oken)) (?=[\w.~+/-]*[\d=])([\w.~+/=-]{12,})"
    ),
    "PRIVATE_KEY": re.compile(  # as `openssl pkey -text` prints its numbers
        r"(?:priv|privateExponent|prime\d|exponent\d|coefficient|seed):\s+((?:[0-9a-f]{2}:\s*){7,}[0-9a-f]{2})"
    ),
    "JWK": re.compile(r"""\b(?:[dpqk]|d[pq]|qi)\\?["']?: ?\\?["'](?=[\w-]*[A-Z])([\w-]{22,})"""),
    "NETRC": re.compile(r"login[ \t]+\S+\s+password[ \t]+(\S+)(?=[ \t]*$)", re.M),
}
# A pattern counts only in a text that has one of its words. Most have none, and so are passed quickly.
_WORDS_IN_PLACE = {
    "JWK": ("kty",),
    "LOGIN": ("curl ", "mysql"),
    "AUTH": ("auth", "login"),
    "REGISTRY": ("bundle_", "npmauthident", "[pypi-token]"),
    "AUTHORIZATION": ("bearer", "authorization"),
    "PRIVATE_KEY": ("priv", "prime", "exponent", "coefficient", "seed"),
}
# A password whose signs are not escaped ends at its address's last @, but for those in the query.
_GOES_ON = r"""(?!://|["'][,;\]})])[^\s@]"""  # in one address, which may be in quotes
UP_TO_THE_HOST = re.compile(rf"""://[^\s/:@"']*:(?!\$)((?:{_GOES_ON})*+(?:@(?:(?!\?\w+=){_GOES_ON})*+)*)@""")
STANDS_IN = re.compile(r"(?i)pass(word|wd)?|pwd?|secret")


def find_in_places(text: str, lowered: str) -> Iterator[tuple[str, str, int]]:
    """Yield the name, the value and the position of each secret in such a place."""
    for name, pattern in _IN_PLACE.items():
        if name in _WORDS_IN_PLACE and not any(map(lowered.__contains__, _WORDS_IN_PLACE[name])):
            continue
        for match in pattern.finditer(text):
            if not is_no_secret(match[1]) and not STANDS_IN.fullmatch(match[1]):
                yield name, match[1], match.start(1)
    for match in UP_TO_THE_HOST.finditer(text):
        # With a slash in it, only a random password can be told from a port and a path.
        if re.fullmatch(r"""(?!\d+/)[^/@{"']+/[^"]{,200}""", match[1]) and may_be_a_key(match[1].replace("/", "")):
            yield "PASSWORD", match[1], match.start(1)
