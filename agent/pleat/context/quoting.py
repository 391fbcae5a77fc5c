"""Keeping the user's words apart from text that only quotes."""

import re

_NAMES = "user_words|user_message|pinned|summary|quoted|working_set|record|todo|skill|proposal"
_TAGS = re.compile(rf"<(?=/?\s*(?:{_NAMES})\b)", re.I)


def tagged(tag: str, text: str, attributes: str = "", verbatim: bool = False) -> str:
    """Text between tags that it cannot close or forge. Only the user's own words go in `verbatim`."""
    safe = text if verbatim else escaped(text)
    return f"<{tag}{' ' if attributes else ''}{escaped(attributes)}>\n{safe}\n</{tag}>"


def unquoted(text: str) -> str:
    """Without the lines that open and close its quotations."""
    return re.sub(r"(?m)^</?quoted.*\n?", "", text)


def escaped(text: str) -> str:
    return _TAGS.sub("&lt;", text)
