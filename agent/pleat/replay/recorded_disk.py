"""A recording's files, as far as its reads and its edits show them."""

import itertools

from pleat.context import lines
from pleat.transcript.events import Call
from pleat_tools.support import diffs
from pleat_tools.support.values import Output

MOST_SEARCHED = 300  # files, the newest first


class RecordedDisk:
    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def read(self, name: str) -> str | None:
        return self._texts.get(name)

    def find_files_with(self, wanted: list[str]) -> list[str]:
        """Return the recent files that have any of the wanted lines."""
        sought = set(wanted)
        latest = itertools.islice(reversed(self._texts.items()), MOST_SEARCHED)
        return [name for name, text in latest if not sought.isdisjoint(lines.strip_lines(text))]

    def apply(self, call: Call, output: Output) -> None:
        """Update the files with what a call edited, printed or read."""
        for path, old, new in list_edits(call, output):
            text = self._texts.get(path, "")
            if not old:
                self._texts[path] = new
            elif old in text:
                self._texts[path] = text.replace(old, new, 1)
            else:
                self._texts[path] = f"{text}{new}\n"
        if output.command and lines.is_source_code(output.text):  # It came from a file whose name is not known.
            self._texts[f"printed/{len(self._texts)}"] = output.text
        if output.file and output.file.line and not output.diff:
            rows, shown = self._texts.get(output.file.path, "").split("\n"), output.text.split("\n")
            start = output.file.line - 1
            rows += [""] * (start - len(rows))
            rows[start : start + len(shown)] = shown
            self._texts[output.file.path] = "\n".join(rows)


def list_edits(call: Call, output: Output) -> list[tuple[str, str, str]]:
    """Return each edit's path, its old text and its new text. An edit by a command is known from its diff."""
    given = call.parsed() or {}
    found = []
    if "path" in given and given.keys() & {"edits", "new_text", "content"}:
        edits = given["edits"] if isinstance(given.get("edits"), list) and given["edits"] else [given]
        for edit in edits:
            if isinstance(edit, dict):
                old = edit.get("old_text", "")
                new = edit.get("new_text") or edit.get("content", "")
                found.append((str(given["path"]), str(old), str(new)))
        return found
    for path, diff in output.edits.items():
        for hunk in diffs.parse_hunks(diff):
            found.append((path, "\n".join(hunk.old), "\n".join(hunk.new)))
    return found
