"""Other agents' tool calls, as the calls of Pleat's that would have done the same."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from pleat.replay.importers import scripts
from pleat.replay.importers.formats import Part
from pleat.transcript.events import Call
from pleat_tools.shell import syntax
from pleat_tools.support import diffs
from pleat_tools.support.text import plural
from pleat_tools.support.values import FileView, Output

_TOOLS = {
    "read": "read_file", "write": "write_file", "edit": "edit_file", "multiedit": "edit_file", "grep": "grep",
    "glob": "glob", "bash": "bash", "shell": "bash", "exec_command": "bash", "shell_command": "bash",
}  # fmt: skip
_ARGUMENTS = {
    "file_path": "path", "cmd": "command",
    "old_string": "old_text", "oldText": "old_text", "new_string": "new_text", "newText": "new_text",
}  # fmt: skip
_SCRIPT_HEADING = re.compile(r"Script (completed|failed)\nWall time.*\nOutput:\n*")


def translated(part: Part, result: Part | None, id: str) -> Iterator[tuple[Call, Output | None]]:
    for n, (name, given) in enumerate(_calls(part)):
        call = Call(id=f"call-{id}-{n}", name=name, arguments=json.dumps(given, ensure_ascii=False))
        if not result:
            yield call, None
            continue
        heading = _SCRIPT_HEADING.match(result.text)
        text, ok = (result.text[heading.end() :], heading[1] != "failed") if heading else (result.text, result.ok)
        yield call, _output(name, given, text if n == 0 else "Done.", ok)


def _calls(part: Part) -> list[tuple[str, dict[str, Any]]]:
    def renamed(arguments: dict[str, Any]) -> dict[str, Any]:
        return {_ARGUMENTS.get(key, key): value for key, value in arguments.items()}

    name, given = _TOOLS.get(part.name.lower(), part.name), renamed(part.arguments)
    if name == "exec" and (inner := scripts.calls_in(str(given.get("input", "")))):
        return _of_script(inner)
    if name == "write_stdin" and not given.get("chars"):
        return [("job", {"id": given.get("session_id")})]
    if name == "bash":
        command = given.get("command", "")
        return [(name, {"command": shlex.join(map(str, command)) if isinstance(command, list) else str(command)})]
    if name == "edit_file" and isinstance(edits := given.get("edits"), list) and edits:
        return [(name, {"path": given.get("path"), **renamed(edit)}) for edit in edits if isinstance(edit, dict)]
    return (name == "apply_patch" and list(_patch(str(given.get("input", ""))))) or [(name, given)]


def _of_script(inner: list[tuple[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """A script has one output, so its commands are one call, which comes first and gets it."""
    parts = (
        Part("call", name=name, arguments=each if isinstance(each, dict) else {"input": each}) for name, each in inner
    )
    found = [call for part in parts if part.name != "exec" for call in _calls(part)]
    commands = "\n".join(given["command"] for name, given in found if name == "bash")
    return [("bash", {"command": commands})] * bool(commands) + [call for call in found if call[0] != "bash"]


def _patch(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for section in re.split(r"(?m)^\*\*\* (?=\w+ File: |End Patch)", text):
        heading, _, body = section.partition("\n")
        verb, _, path = heading.partition(" File: ")
        for hunk in re.split(r"(?m)^@@.*\n", body) if verb in ("Add", "Update") else ():
            lines = hunk.split("\n")
            old = "\n".join(line[1:] for line in lines if line.startswith((" ", "-")))
            new = "\n".join(line[1:] for line in lines if line.startswith((" ", "+")))
            if verb == "Add":
                yield "write_file", {"path": path, "content": new}
            elif old != new:
                yield "edit_file", {"path": path, "old_text": old, "new_text": new}


def _output(name: str, given: dict[str, Any], text: str, ok: bool) -> Output:
    path, diff, line = str(given.get("path") or ""), "", 0
    if name == "read_file":
        text = re.sub(r"(?m)^ *\d+[→\t]", "", text.partition("<system-reminder>")[0])
        line = given["offset"] if isinstance(given.get("offset"), int) else 1
    elif name in ("edit_file", "write_file"):
        old, new = str(given.get("old_text") or ""), str(given.get("new_text") or given.get("content") or "")
        diff = diffs.unified_diff(old.encode(), new.encode())
    else:
        path = (name == "bash" and syntax.viewed_file(given["command"])) or ""
    summary = diffs.diff_summary(diff) if diff else plural(text.count("\n") + 1, "line")
    view = FileView(path=path, line=line) if path and ok else None
    return Output(
        text=text,
        summary=summary * ok,
        ok=ok,
        diff=diff * ok,
        file=view,
        command=given["command"] if name == "bash" else "",
    )
