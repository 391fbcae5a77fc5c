"""The forms by which a secret shows in any text: a key's shape, or a value's place beside a name or in an address."""

import re
from collections.abc import Iterator
from typing import NamedTuple

KEY_SHAPES = re.compile(
    r"""(?=[sgxAehnprdSy])(?<![A-Za-z0-9])(?:
        sk-(?=[\w-]*\d)(?=[\w-]*[A-Za-z0-9]{16})[\w-]{24,}  # OpenAI, Anthropic and many others
      | [sr]k_(?:live|test)_[A-Za-z0-9]{20,}                # Stripe
      | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{40,}     # GitHub
      | glpat-[\w-]{20,}                                    # GitLab
      | xox[abeprs]-\d[\w-]{18,}                            # Slack
      | A[KS]IA[A-Z0-9]{16}\b                               # Amazon
      | AIza[\w-]{35} | ya29\.[\w-]{30,}                    # Google
      | (?:hf|npm|gsk|dop_v1)_[A-Za-z0-9]{30,}              # Hugging Face, npm, Groq, DigitalOcean
      | xai-[A-Za-z0-9]{40,} | pypi-AgE[\w-]{40,}           # xAI, PyPI
      | SG\.[\w-]{22}\.[\w-]{43}                            # SendGrid
      | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}              # A signed JSON web token
    )""",
    re.VERBOSE | re.ASCII,
)
PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----(?:(?!-----END).){40,15000}", re.S)
BASE64_LINE = re.compile(
    r"(?<![\w\\+/])(?=[a-z0-9+/]*[A-Z])[A-Za-z0-9+/]{40,}=*|(?<=\\n)[A-Za-z0-9+/]{40,}=*|[A-Za-z0-9+/]{8,}=+(?![\w=])"
)

# A name is taken apart into words, as SECRET_KEY_BASE or _authToken.
_WORD_START = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])")
_PASSWORD = re.compile(r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|SSHPASS)(_|$)|(^|_)(PASS|PW)(_|$)|_PWD$")
_TOKEN = re.compile(r"(TOKEN|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)")
_KEY = re.compile(r"(KEY|SECRET|TOKEN|PASSWORD|CONNECTION_?STRING|WEBHOOK)S?(_|$)|(^|_)(PAT|AUTH|DSN|COOKIE|SALT)(_|$)")
_ENDS_AS_A_SECRET = re.compile(r"(TOKEN|KEY|CREDENTIALS?|AUTH|SALT|SECRET)(_BASE|_\d+)?$")
_SETTING = re.compile(
    r"_(FILE|PATH|DIR|SOCK|HOST|NAME|TYPE|METHOD|PROVIDER|FIELD|LABEL|HEADER|LENGTH|MODE|TTL|COUNT|REF)$"
    r"|(?<!WEBHOOK)_UR[LI]$|^GIT_CONFIG_KEY|ASKPASS|(^|_)(MAX|MIN|IS|HAS|USE)_"
)

_VALUE = r"""
    (?: \$?(?P<quotes>\"{3}|'{3})\s*(?P<long>(?s:.){1,4000}?)\s*(?P=quotes)
      | \\"(?P<escaped>[^"\\\n]{1,2000})\\"
      | \$?(?P<quote>["'`])(?P<quoted>(?:\\.|(?!(?P=quote))[^\\\n]){1,2000})(?P=quote)
      | [|>][-+]?\n[ \t]+(?P<block>\S[^\n]{0,2000})
      | (?P<bare>[^\s"'`][^\s"`]{0,2000})
    )"""
_SECRET_WORD = re.compile(r"pass|pw|secret|token|key|credential|auth|salt")
_NAME_START = re.compile(r"[\w.-]{0,60}\Z", re.ASCII)
_ASSIGNMENT = re.compile(
    rf"""(?P<name>[\w.-]{{1,100}}+)
    (?: >(?P<element>[^<>\n]{{1,2000}})</
      | (?: (?:\\?["']\]?)?(?:[ \t]*:[ \t]*[\w\[\]&]+(?=[ \t]+=[ \t]))?(?P<sign>[ \t]*(?:=>|:=|\?=|=(?!=)|:(?!:))[ \t]*)
          | (?<=[A-Z])["'],[ \t]*(?=["'])       # define('DB_PASSWORD', 'x')
          | (?<=[A-Z])["']?\n[ \t]+value:[ \t]+  # a variable in a Kubernetes manifest
        ){_VALUE}
    )""",
    re.VERBOSE,
)
_ANY_ASSIGNMENT = re.compile(rf"""(?m)^[ \t]*(?:export[ ])?["']?(?P<name>[\w.-]+)["']?[ \t]*[=:][ \t]*{_VALUE}""", re.X)
_IN_PLACE = {
    "PASSWORD": re.compile(r"://[^\s/:@\"']*:([^\s/\"']+)@(?=[\w\[])"),
    "TOKEN": re.compile(r"://(?=[\w-]*\d)([\w-]{20,})(?::[\w-]{0,15})?@"),
    "AUTHORIZATION": re.compile(
        r"(?:Bearer|[Aa]uthorization\W{1,4}(?:Basic|[Tt]oken)) (?=[\w.~+/-]*[\d=])([\w.~+/=-]{12,})"
    ),
    "NETRC": re.compile(r"login[ \t]+\S+\s+password[ \t]+(\S+)(?=[ \t]*$)", re.M),
}
# A key file's lines are of one width. They are known without the heading, as when a range of the file is read.
_KEY_LINE = re.compile(r"(?m)(?<![\w+/])(?:[A-Za-z0-9+/]{64}|[A-Za-z0-9+/]{70})$")

_NO_SECRET = re.compile(
    r"(?i:true|false|yes|no|on|off|none|null|nil|undefined|str|string|bytes|bool|boolean|int|number|any|required)"
    r"|\d{1,3}|[~.]+/[\w./-]*|[*xX.…•]+|\W{1,4}"
    r"|\$\w+|.*(\$\{|\$\(|\{\{|#\{|%\(|\[redacted).*|\{[\w.]*\}?|<.*>?|%[sd]|%\w+%",  # It is filled in elsewhere.
    re.S,
)
_STANDS_IN = re.compile(r"(?i)pass(word|wd)?|pwd?|secret")
_NAME_IN_CODE = re.compile(r"[-*&!@:]{0,2}[A-Za-z_$][\w$]*([?!]?(\.|->|::)[A-Za-z_]\w*)*[.:,;)}\]]*")
_EXPRESSION = re.compile(r"[-+*&!@:]{0,2}[\w.$?>-]*[(\[{<].*|\w{1,2}'.*|.*[,(]|[a-z_]\w*(\.[a-z_]+)+\W*")
_SIGN_OF_CODE = re.compile(
    r"(?m)^[-+\d\s]*(def|class|import|from \S+ import|func|fn|function|const|let|return)\b|self\."
)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")


class Found(NamedTuple):
    name: str
    value: str
    start: int


def words_of(name: str) -> str:
    return "_".join(filter(None, _WORD_START.split(name))).upper()


def kind_of(name: str) -> str:
    """What a name says that its value is: "password", "token", "key", which may as well be a column, or nothing."""
    words = words_of(name)
    if _SETTING.search(words):
        return ""
    kinds = (("password", _PASSWORD), ("token", _TOKEN), ("key", _KEY))
    return next((kind for kind, pattern in kinds if pattern.search(words)), "")


def is_no_secret(value: str) -> bool:
    """A switch, a type, a small number, a relative path, or a stand-in for a value."""
    return bool(_NO_SECRET.fullmatch(value))


def looks_random(value: str) -> bool:
    return bool(_RANDOM.search(value))


def is_wordy(value: str) -> bool:
    """Whether it could as well be a word or a name in ordinary code."""
    return len(value) < 8 or bool(re.fullmatch(r"[A-Za-z][a-z_. -]*|[A-Z_]+|\d+", value))


def find(text: str) -> Iterator[Found]:
    """The values that stand where a secret would."""
    yield from _assigned_to_secret_names(text)
    for name, pattern in _IN_PLACE.items():
        found = (Found(name, match[1], match.start(1)) for match in pattern.finditer(text))
        yield from (each for each in found if not is_no_secret(each.value) and not _STANDS_IN.fullmatch(each.value))
    lines = [
        line
        for line in _KEY_LINE.finditer(text)
        if re.search(r"\d", line[0]) and line[0].upper() != line[0] != line[0].lower()
    ]
    yield from (Found("", line[0], line.start()) for line in lines if len(lines) > 1)


def random_values(text: str) -> Iterator[Found]:
    """The values that look like keys, whatever their names."""
    found = map(_value_of, _ANY_ASSIGNMENT.finditer(text))
    return (each for each in found if looks_random(each.value) and not re.search(r"\s|://", each.value))


def _assigned_to_secret_names(text: str) -> Iterator[Found]:
    lowered = text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()
    position = 0
    while word := _SECRET_WORD.search(lowered, position):
        name_start = _NAME_START.search(text, max(word.start() - 60, 0), word.start())
        position = word.end()
        if name_start and (match := _ASSIGNMENT.match(text, name_start.start())) and (kind := kind_of(match["name"])):
            found = _value_of(match)
            position = max(position, found.start)
            if _is_a_secret(kind, found, match):
                position = found.start + len(found.value)
                yield found


def _value_of(match: re.Match[str]) -> Found:
    groups = match.groupdict()
    group = next(name for name in ("element", "long", "escaped", "quoted", "block", "bare") if groups.get(name))
    value = match[group]
    if group == "bare":  # It ends where the next setting of an address or a connection string begins.
        value = re.split(r"[;&](?=\w+=)|\\n|[;')]+$", value)[0]
    return Found(match["name"], value, match.start(group))


def _is_a_secret(kind: str, found: Found, match: re.Match[str]) -> bool:
    name, value = words_of(found.name), found.value
    is_a_variable = match["sign"] == "=" and (found.name.isupper() or found.name.startswith("--"))
    if not value or is_no_secret(value) or not _is_an_assignment(found, match):
        return False
    if match["bare"] and (_is_a_call(value) if is_a_variable else name == "PASS" or _is_code(found, match.string)):
        return False
    if not re.search(r"[\d!#%&*+/=?@^]", value) and set(name.split("_")[-1:]) & set(words_of(value).split("_")):
        return False  # It is a label or a field's name, as in "password": "Enter your password".
    if kind == "password":
        return len(value) > 3
    # `token_endpoint` is no token, and `token` alone may be a parser's.
    is_about_one = not is_a_variable and not _ENDS_AS_A_SECRET.search(name)
    if is_about_one or " " in value:
        return False
    is_surely_one = kind == "token" and (is_a_variable or name != "TOKEN")
    return len(value) >= 8 and (is_surely_one or looks_random(value))


def _is_an_assignment(found: Found, match: re.Match[str]) -> bool:
    sign, text = match["sign"] or "", match.string
    if match["bare"] and ":" in sign:  # A search or a compiler names a file so: secret.py:12.
        return sign != ":" and "." not in found.name
    is_a_pair = not sign and text.startswith(",", match.end("name") + 1)
    return not is_a_pair or text.endswith("(", 0, match.start() - 1)  # Outside a call, it is two items of a list.


def _is_a_call(value: str) -> bool:
    return bool(re.fullmatch(r"[\w.]+[(\[].*|.*,", value))


def _is_code(found: Found, text: str) -> bool:
    """Whether a value with no quotes is an expression, a name in a program, or the start of a sentence."""
    value, end = found.value, found.start + len(found.value)
    if _EXPRESSION.fullmatch(value):
        return True
    if not _NAME_IN_CODE.fullmatch(value) or len(re.findall(r"\d+", value)) > 2:
        return False
    is_alone = re.match(r";?[ \t]*(#.*)?$|[;&]\w+=", text[end : end + 200], re.M)
    is_prose = not is_alone and not re.search(r"\d", value)
    return is_prose or bool(_SIGN_OF_CODE.search(text, max(found.start - 1500, 0), end + 1500))
