"""Telling the lines that the user typed from those that they pasted."""

from collections import deque

MOST_REMEMBERED = 50  # pastes


class Pastes:
    """It goes by the lines themselves, so a message may be edited, queued or recalled before it is sent."""

    def __init__(self) -> None:
        self._pastes: deque[set[int]] = deque(maxlen=MOST_REMEMBERED)

    def add(self, text: str) -> None:
        """Remember the lines of a paste."""
        self._pastes.append(set(_hash_lines(text)))

    def list_typed_lines(self, message: str) -> tuple[int, ...]:
        """Return the numbers of a message's lines that are in no paste, or none if it holds no paste."""
        lines = _hash_lines(message)
        distinct = set(lines)
        used = [paste for paste in self._pastes if len(paste & distinct) > len(paste) / 2]
        if not any(len(paste) > 1 for paste in used):
            return ()
        pasted = set().union(*used, _hash_lines(""))
        return tuple(number for number, line in enumerate(lines) if line not in pasted)


def _hash_lines(text: str) -> list[int]:
    return [hash(line.rstrip()) for line in text.split("\n")]
