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


def translate_call(part: Part, result: Part | None, id: str) -> Iterator[tuple[Call, Output | None]]:
    """Yield the calls of Pleat's for another agent's call, each with its output if there is a `result`."""
    for n, (name, given) in enumerate(_map_call(part)):
        call = Call(id=f"call-{id}-{n}", name=name, arguments=json.dumps(given, ensure_ascii=False))
        if not result:
            yield call, None
            continue
        heading = _SCRIPT_HEADING.match(result.text)
        if heading:
            text, ok = result.text[heading.end() :], heading[1] != "failed"
        else:
            text, ok = result.text, result.ok
        yield call, _build_output(name, given, text if n == 0 else "Done.", ok)


def _map_call(part: Part) -> list[tuple[str, dict[str, Any]]]:
    """Return the name and arguments of each of Pleat's calls that a call stands for. An unknown one stays."""

    def rename_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
        return {_ARGUMENTS.get(key, key): value for key, value in arguments.items()}

    name, given = _TOOLS.get(part.name.lower(), part.name), rename_arguments(part.arguments)
    if name == "exec" and (inner := scripts.parse_calls(str(given.get("input", "")))):
        return _map_script(inner)
    if name == "write_stdin" and not given.get("chars"):
        return [("job", {"id": given.get("session_id")})]
    if name == "bash":
        command = given.get("command", "")
        return [(name, {"command": shlex.join(map(str, command)) if isinstance(command, list) else str(command)})]
    if name == "edit_file" and isinstance(edits := given.get("edits"), list) and edits:
        return [
            (name, {"path": given.get("path"), **rename_arguments(edit)}) for edit in edits if isinstance(edit, dict)
        ]
    if name == "apply_patch" and (patched := list(_map_patch(str(given.get("input", ""))))):
        return patched
    return [(name, given)]


def _map_script(inner: list[tuple[str, Any]]) -> list[tuple[str, dict[str, Any]]]:
    """Return Pleat's calls for the calls inside a script.

    A script has one output, so its commands are one call, which comes first and gets it.
    """
    found = []
    for name, argument in inner:
        if name != "exec":
            arguments = argument if isinstance(argument, dict) else {"input": argument}
            found += _map_call(Part("call", name=name, arguments=arguments))
    commands = "\n".join(given["command"] for name, given in found if name == "bash")
    others = [(name, given) for name, given in found if name != "bash"]
    if commands:
        return [("bash", {"command": commands}), *others]
    return others


def _map_patch(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a write for each file that a Codex patch adds, and an edit for each hunk that it updates."""
    for section in re.split(r"(?m)^\*\*\* (?=\w+ File: |End Patch)", text):
        heading, _, body = section.partition("\n")
        verb, _, path = heading.partition(" File: ")
        if verb not in ("Add", "Update"):
            continue
        for hunk in re.split(r"(?m)^@@.*\n", body):
            lines = hunk.split("\n")
            old = "\n".join(line[1:] for line in lines if line.startswith((" ", "-")))
            new = "\n".join(line[1:] for line in lines if line.startswith((" ", "+")))
            if verb == "Add":
                yield "write_file", {"path": path, "content": new}
            elif old != new:
                yield "edit_file", {"path": path, "old_text": old, "new_text": new}


def _build_output(name: str, given: dict[str, Any], text: str, ok: bool) -> Output:
    """Return the output that Pleat's tool would have made of a result's text."""
    path, diff, line = str(given.get("path") or ""), "", 0
    if name == "read_file":
        text = re.sub(r"(?m)^ *\d+[→\t]", "", text.partition("<system-reminder>")[0])
        line = given["offset"] if isinstance(given.get("offset"), int) else 1
    elif name in ("edit_file", "write_file"):
        old, new = str(given.get("old_text") or ""), str(given.get("new_text") or given.get("content") or "")
        diff = diffs.unified_diff(old.encode(), new.encode())
    elif name == "bash":
        path = syntax.find_viewed_file(given["command"]) or ""
    else:
        path = ""
    command = given["command"] if name == "bash" else ""
    if not ok:
        return Output(text=text, summary="", ok=False, diff="", file=None, command=command)
    summary = diffs.summarize_diff(diff) if diff else plural(text.count("\n") + 1, "line")
    view = FileView(path=path, line=line) if path else None
    return Output(text=text, summary=summary, ok=True, diff=diff, file=view, command=command)
