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
        sought = set(wanted)
        latest = itertools.islice(reversed(self._texts.items()), MOST_SEARCHED)
        return [name for name, text in latest if not sought.isdisjoint(lines.strip_lines(text))]

    def apply(self, call: Call, output: Output) -> None:
        for path, old, new in edits_of(call, output):
            text = self._texts.get(path, "")
            self._texts[path] = text.replace(old, new, 1) if old and old in text else f"{text}{new}\n" if old else new
        if output.command and lines.is_source_code(output.text):  # It came from a file whose name is not known.
            self._texts[f"printed/{len(self._texts)}"] = output.text
        if output.file and output.file.line and not output.diff:
            rows, shown = self._texts.get(output.file.path, "").split("\n"), output.text.split("\n")
            start = output.file.line - 1
            rows += [""] * (start - len(rows))
            rows[start : start + len(shown)] = shown
            self._texts[output.file.path] = "\n".join(rows)


def edits_of(call: Call, output: Output) -> list[tuple[str, str, str]]:
    """Each edit's path, its old text and its new text. An edit by a command is known from its diff."""
    given = call.parsed() or {}
    if "path" in given and given.keys() & {"edits", "new_text", "content"}:
        edits = given["edits"] if isinstance(given.get("edits"), list) and given["edits"] else [given]
        return [
            (str(given["path"]), str(each.get("old_text", "")), str(each.get("new_text") or each.get("content", "")))
            for each in edits
            if isinstance(each, dict)
        ]
    return [
        (path, "\n".join(hunk.old), "\n".join(hunk.new))
        for path, diff in output.edits.items()
        for hunk in diffs.hunks(diff)
    ]
