"""What a name says of the value that it holds."""

import re

# A name is taken apart into words, as SECRET_KEY_BASE or _authToken.
_WORD_START = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])")
_PASSWORD = re.compile(r"(PASSWORD|PASSWD|PASSPHRASE|SECRET)(_|$)|(?<!BY)(?<!COM)PASS$|(^|_)(PASS|PW)(_|$)|_PWD$")
_TOKEN = re.compile(r"(TOKEN|(API|ACCESS|PRIVATE)_?KEY)(_|$)")
_KEY = re.compile(
    r"(KEY|SECRET|TOKEN|PASSWORD|CREDENTIAL|CONNECTION_?STRING|WEBHOOK)S?(_|$)|(^|_)(PAT|AUTH|DSN|COOKIE|SALT)(_|$)"
)
# `token_endpoint` is about a token, and is none.
_IS_ONE = re.compile(
    r"(PASS[A-Z]*|PWD?|SECRET|TOKEN|KEY|CREDENTIAL|AUTH|SALT|WEBHOOK_URL)S?(_(BASE|DATA|PROD|DEV|\d+))?$"
)
_SETTING = re.compile(
    r"_(FILE|PATH|DIR|SOCK|HOST|NAME|TYPE|METHOD|PROVIDER|FIELD|LABEL|HEADER|LENGTH|MODE|TTL|COUNT|REF)$"
    r"|(?<!WEBHOOK)_UR[LI]$|^GIT_CONFIG_KEY|ASKPASS|(^|_)(MAX|MIN|IS|HAS|USE)_"
)


def words_of(name: str) -> str:
    return "_".join(filter(None, _WORD_START.split(name))).upper()


def kind_of(name: str) -> str:
    """What a name says that its value is: "password", "token", "key", which may as well be a column, or nothing."""
    words = words_of(name)
    if _SETTING.search(words):
        return ""
    kinds = (("password", _PASSWORD), ("token", _TOKEN), ("key", _KEY))
    return next((kind for kind, pattern in kinds if pattern.search(words)), "")


def kind_by_form(name: str) -> str:
    """The same, for a name in any text. It must end in its telling word."""
    if name in ("pwd", "Pwd"):  # In capitals, it is the shell's.
        return "password"
    return kind_of(name) if _IS_ONE.search(words_of(name)) else ""
