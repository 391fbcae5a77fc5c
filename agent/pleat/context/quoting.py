"""Keeping the user's words apart from text that only quotes."""

import re

_WITH_AUTHORITY = "user_words|user_message|pinned|skill|earlier_answer|working_set"
_TAGS = re.compile(rf"<(?=/?\s*(?:{_WITH_AUTHORITY}|summary|quoted|record|todo)\b)", re.I)
_CLAIM = re.compile(rf"</?\s*(?:{_WITH_AUTHORITY})\b", re.I)


def tagged(tag: str, text: str, attributes: str = "", verbatim: bool = False) -> str:
    """Text between tags that it cannot close or forge. Only the user's own words go in `verbatim`."""
    safe = text if verbatim else escaped(text)
    return f"<{tag}{' ' if attributes else ''}{escaped(attributes)}>\n{safe}\n</{tag}>"


def unquoted(text: str) -> str:
    """Without the lines that open and close its quotations."""
    return re.sub(r"(?m)^</?quoted.*\n?", "", text)


def claims_authority(text: str) -> bool:
    """Whether a text could pass for the user's word, or end the working set. Code is quoted exactly, or not at all."""
    return bool(_CLAIM.search(text))


def escaped(text: str) -> str:
    return _TAGS.sub("&lt;", text)
