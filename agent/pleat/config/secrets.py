"""Masking secrets in all text that goes to the provider, the transcript or the screen."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

KEY_MASK = "[redacted key]"
_PREFIX = 16  # A line that is clipped after this many characters of a secret still has them masked.
_SECRET_NAME = re.compile(
    r"(KEY|TOKEN|SECRET|PASS|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|CONNECTION_?STRING|WEBHOOK)S?(_|$)"
    r"|(^|_)(PW|PAT|AUTH|DSN|COOKIE|SALT)(_|$)|_PWD$",
    re.I,
)
_NAMES_A_SETTING = re.compile(
    r"_(FILE|PATH|DIR|SOCK|HOST|NAME|TYPE|METHOD|PROVIDER)$|(?<!WEBHOOK)_UR[LI]$|^GIT_CONFIG_KEY|ASKPASS|MAX_", re.I
)
_URL_PASSWORD = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
_TOKEN_SHAPES = re.compile(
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
_PRIVATE_KEY = re.compile(r"PRIVATE KEY(?: BLOCK)?-----(?:(?!-----END).){40,15000}", re.S)
_BASE64_LINE = re.compile(
    r"(?<![\w\\])(?=[a-z0-9+/]*[A-Z])[A-Za-z0-9][A-Za-z0-9+/]{39,}=*|(?<=\\n)[A-Za-z0-9+/]{40,}=*"
)
_OPAQUE_FIELDS = ("data", "signature", "encrypted_content", "thought_signature")  # These hold base64, not text.


class Secrets:
    def __init__(self, keys: Iterable[str] = (), unmasked: Iterable[str] = ()) -> None:
        """`keys` are Pleat's own. `unmasked` has the names and the values that the user wants shown."""
        self._unmasked = set(unmasked)
        self._masks: dict[str, str] = {}  # These values are masked wherever they stand.
        self._in_place: dict[re.Pattern[str], str] = {}  # These could be ordinary words, except beside their name.
        for key in keys:
            self.add_key(key)

    def add_key(self, key: str) -> None:
        self._masks |= dict.fromkeys(_spellings(key), KEY_MASK)

    def add_variables(self, variables: Mapping[str, str | None], private: bool = False) -> None:
        """In a `private` file any value may be a secret. Elsewhere only a name or a password in an address tells."""
        for name, value in variables.items():
            if not value or name in self._unmasked or value in self._unmasked:
                continue
            mask = f"[redacted {re.sub(r'[^A-Za-z0-9_]', '_', name).upper()}]"
            secret_name = bool(_SECRET_NAME.search(name)) and not _NAMES_A_SETTING.search(name)
            if password := _URL_PASSWORD.search(value):
                self._add(password[1], mask, rf"(://[^\s/:@]*:){re.escape(password[1])}(?=@)")
            if _is_setting(value, secret_name):
                continue
            beside_its_name = rf"""(\b{re.escape(name)}["']?\s*[=:]\s*["']?){re.escape(value)}(?!\w)"""
            if secret_name or (private and re.search(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}", value)):
                self._add(value, mask, beside_its_name)
            elif private and not password:
                self._in_place[re.compile(rf"""(\b{re.escape(name)}=["']?){re.escape(value)}""")] = mask

    def _add(self, value: str, mask: str, in_place: str) -> None:
        """Masking a word such as "postgres" everywhere would garble ordinary code."""
        if len(value) >= 16 or (len(value) >= 8 and not re.fullmatch(r"[A-Za-z][a-z_-]*|\d+", value)):
            for part in (*_spellings(value), *(line for line in value.split("\n") if len(line) >= 40)):
                self._masks.setdefault(part, mask)
        else:
            self._in_place[re.compile(in_place)] = mask

    def mask(self, text: str) -> str:
        if len(text) > 5:
            for value in sorted((value for value in self._masks if value[:_PREFIX] in text), key=len, reverse=True):
                text = _replace(text, value, self._masks[value])
            for pattern, mask in self._in_place.items():
                text = pattern.sub(rf"\g<1>{mask}", text)
            text = _TOKEN_SHAPES.sub(lambda token: token[0] if token[0] in self._unmasked else KEY_MASK, text)
            text = _PRIVATE_KEY.sub(lambda key: _BASE64_LINE.sub(KEY_MASK, key[0]), text)
        return valid_unicode(text)

    def mask_fields(self, value: Any, name: str = "") -> Any:
        """Mask every text in some JSON-like data."""
        if isinstance(value, dict):
            return {self.mask(key): self.mask_fields(inner, key) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask_fields(inner) for inner in value]
        if not isinstance(value, str) or name in _OPAQUE_FIELDS:
            return value
        return self.mask_json(value) if name == "arguments" else self.mask(value)

    def mask_json(self, text: str) -> str:
        """JSON's escapes could hide a secret, so the values are masked and not their spelling."""
        try:
            given = json.loads(text)
        except (ValueError, RecursionError):
            return self.mask(text)
        masked = self.mask_fields(given)
        return self.mask(text if masked == given else json.dumps(masked, ensure_ascii=False))


def valid_unicode(text: str) -> str:
    """Without halves of surrogate pairs, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _is_setting(value: str, secret_name: bool) -> bool:
    """A switch, a path or a reference to a variable is no secret, and nor is a short value under an ordinary name."""
    if re.fullmatch(r"(?i)true|false|yes|no|on|off|none|null|\d{1,3}|\$\{?\w+\}?|[~.]+/[\w./-]*", value):
        return True
    if secret_name:
        return value.startswith("/") and os.path.lexists(value)
    return bool(re.fullmatch(r".{,15}|/[\w./-]*|\w+://(localhost|127\.0\.0\.1)[\w:/]*", value))


def _spellings(value: str) -> set[str]:
    """A value as it is, and as JSON and the shell quote it."""
    return {value, json.dumps(value)[1:-1], re.sub(r'([$`"\\])', r"\\\1", value), value.replace("'", "'\\''")}


def _replace(text: str, value: str, mask: str) -> str:
    text = text.replace(value, mask)
    if len(value) <= _PREFIX:
        return text
    clipped = re.compile(rf"{re.escape(value[:_PREFIX])}[^\s…]*(?=…|$| \[)", re.M)
    return clipped.sub(lambda found: mask if value.startswith(found[0]) else found[0], text)
