"""Filling what the user typed after a command or a skill into its text."""

import re

_WORD = re.compile(r"""(["'])(.+?)\1(?!\S)|\S+""")  # Quotes join words, and an apostrophe is just a letter.
_NUMBER = r"\$(?P<number>\d)(?![\d.,]\d|\d)"  # $1.50 is a price.
_MARK = re.compile(rf"(?P<escape>\\)?(?:\$ARGUMENTS(?:\[(?P<index>\d+)\])?|{_NUMBER}|\$(?P<name>[A-Za-z_]\w*))")


def fill_in(body: str, typed: str, names: tuple[str, ...] = (), is_skill: bool = False) -> str:
    """Return `body` with $ARGUMENTS, $1 and each $name of `names` replaced by what the user typed.

    $1 is the first word, unless the body has a $0. If a command's body has no marks, what was typed is added at its
    end. In a skill, a number with no word stays, as it may belong to a script.
    """
    words = [found[2] or found[0] for found in _WORD.finditer(typed)]
    first = 0 if any(mark["number"] == "0" and not mark["escape"] for mark in _MARK.finditer(body)) else 1
    has_marks = False

    def expand(mark: re.Match[str]) -> str:
        """Return the text that takes one mark's place."""
        nonlocal has_marks
        if mark["name"] and mark["name"] not in names:
            return mark[0]
        if mark["escape"]:
            return mark[0][1:]
        has_marks = True
        if mark["name"]:
            position = names.index(mark["name"])
            return words[position] if position < len(words) else ""
        if not (mark["index"] or mark["number"]):
            return typed
        index = int(mark["index"]) if mark["index"] else int(mark["number"]) - first
        if index < len(words):
            return words[index]
        return mark[0] if is_skill else ""

    text = _MARK.sub(expand, body)
    return text if has_marks or is_skill else f"{text}\n\n{typed}".strip()
