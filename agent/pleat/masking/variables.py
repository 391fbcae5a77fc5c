"""The secrets that a variable declares, by its name and its value."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from pleat.masking import forms, logins, names, spellings, values

_PAIR = re.compile(r"(?:^|[,;|\s])[A-Za-z_-]{1,30}[:=]([^,;|\s]+)")
_QUOTED = re.compile(r"""["']([^"'\s]+)["']""")
# Words in no sentence, such as those that restore a wallet.
_PASSPHRASE = re.compile(r"(?!.*\b(the|and|for|our|your)\b)[a-z]{3,}( [a-z]{3,}){5,}")
_LOGIN = re.compile(r"[\w.@-]+(?::(?!//)|/(?!.*[/.]))(\S+)")  # user:password, or user/password


class Declared(NamedTuple):
    name: str
    value: str
    kind: str  # what the name says of it; see `names.classify_variable_name`

    @property
    def is_sure(self) -> bool:
        """Whether the value can hardly be a name in code, as it is in `AUTH_MODEL=accounts.User`."""
        has_digits = bool(re.search(r"\d", self.value))
        return self.kind in ("password", "token") or has_digits or values.is_a_random_token(self.value)


def list_declared(name: str, value: str, private: bool) -> list[Declared]:
    """Return the secrets in a variable: its whole value, and each part that a program may take out or decode."""
    is_a_pin = names.to_upper_snake_case(name).endswith("_PIN") and value.replace("-", "").isalnum()  # Not a version.
    is_a_passphrase = private and _PASSPHRASE.fullmatch(value)
    kind = "password" if is_a_pin or is_a_passphrase else names.classify_variable_name(name)
    return _list_with_decoded(name, value, private, kind)


def take_apart(name: str, key: str) -> list[Declared]:
    """Return a value that is known to be a secret, and each part that a program may take out of it or decode."""
    parts = _list_with_decoded(name, key, False, "key")
    if not names.classify_variable_name(name):  # Kubernetes encodes each setting of a secret, such as a region.
        parts = [part for part in parts if part.kind == "password" or values.may_be_a_key(part.value)]
    return list(dict.fromkeys([Declared(name, key, "key"), *parts]))


def _list_with_decoded(name: str, value: str, private: bool, kind: str) -> list[Declared]:
    declared = _list_in_value(name, value, private, kind)
    for text in spellings.list_decoded(value) if declared else ():
        declared += _list_in_value(name, text, private, kind or "key")
    return declared


def _list_in_value(name: str, value: str, private: bool, kind: str) -> list[Declared]:
    is_an_address = "://" in value
    named = [found.value for found in forms.find_secrets(value)] if is_an_address or private or kind else []
    for password in logins.UP_TO_THE_HOST.findall(value):
        is_a_port_and_path = re.match(r"\d+/", password) and not values.may_be_a_key(password)
        if "/" in password and not is_a_port_and_path:
            named.append(password)
    declared = [Declared(name, each, "password") for raw in named for each in {raw, unquote(raw)}]
    if kind and (login := _LOGIN.fullmatch(value)) and not values.is_wordy(login[1]):
        declared.append(Declared(name, login[1], "password"))
    if private or kind:
        declared += (Declared(name, each, "key") for each in values.list_tokens_in_address(value))

    if not kind and private and (values.looks_random(value) or (values.is_jumbled(value) and not named)):
        kind = "key"
    may_be_secret = kind or (private and not (is_an_address and named))
    if may_be_secret and not _is_setting(value, kind):
        items = filter(values.is_a_random_token, _list_items(value))
        declared += (Declared(name, each, kind) for each in dict.fromkeys([value, *items]))
    return declared


def _list_items(value: str) -> list[str]:
    """Return the items of a value that is JSON, some pairs such as `web:KEY|ios:KEY`, or a plain list."""
    quoted = _QUOTED.findall(value) if value.startswith(("{", "[")) else []
    pairs = _PAIR.findall(value)
    return [*quoted, *(pairs if len(pairs) > 1 else ()), *re.split(r"[,; \t]+", value)]


def _is_setting(value: str, kind: str) -> bool:
    """Return whether a variable's value is a harmless setting.

    A switch or a path is no secret, and nor is a short value or a local address under an ordinary name.
    """
    if re.fullmatch(r"(?i)true|false|yes|no|on|off|none|null|\d{1,3}|\$\{?\w+\}?|[~.]+/[\w./-]*", value):
        return True
    if kind != "password" and re.fullmatch(r"\d{1,7} ?(ms|[smhdwy])?", value):  # such as TOKEN_EXPIRY=3600
        return True
    if kind:
        return value.startswith("/") and os.path.lexists(value)
    return bool(re.fullmatch(r".{,15}|/[\w./-]*|\w+://(localhost|127\.0\.0\.1)[\w:/]*", value))
