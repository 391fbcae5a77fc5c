"""What a name says of the value that it holds."""

import re

# A name is taken apart into words, as SECRET_KEY_BASE or _authToken.
_WORD_START = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z0-9])(?=[A-Z])")
_PASSWORD = re.compile(
    r"(PASSWORD|PASSWD|(PASS|SEED|RECOVERY)_?PHRASE|MNEMONIC|SECRET)(_|$)|(?<!BY)(?<!COM)PASS$|(^|_)(PASS|PW)(_|$)|_PWD$"
)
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


def to_upper_snake_case(name: str) -> str:
    """Return a name as capital words joined by underscores: `_authToken` becomes `AUTH_TOKEN`."""
    return "_".join(filter(None, _WORD_START.split(name))).upper()


def classify_variable_name(name: str) -> str:
    """Return what a variable's name says that it holds: "password", "token", "key", or "" for no secret.

    "key" is the weakest, as it may as well be a column.
    """
    words = to_upper_snake_case(name)
    if _SETTING.search(words):
        return ""
    for kind, pattern in (("password", _PASSWORD), ("token", _TOKEN), ("key", _KEY)):
        if pattern.search(words):
            return kind
    return ""


def classify_name_in_text(name: str) -> str:
    """Return the kind of secret that a name in any text holds, or "". It must end in its telling word."""
    if name in ("pwd", "Pwd"):  # In capitals, it is the shell's.
        return "password"
    return classify_variable_name(name) if _IS_ONE.search(to_upper_snake_case(name)) else ""
