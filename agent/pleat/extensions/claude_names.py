"""Claude Code's names for tools and their arguments, which people's hooks and subagents use."""

from typing import Any

TOOLS = {
    "bash": ("Bash",),
    "read_file": ("Read",),
    "write_file": ("Write",),
    "edit_file": ("Edit", "MultiEdit"),
    "grep": ("Grep",),
    "glob": ("Glob", "LS"),
    "web_fetch": ("WebFetch",),
    "web_search": ("WebSearch",),
    "task": ("Task", "Agent"),
    "todo": ("TodoWrite",),
    "load_skill": ("Skill",),
    "ask_user": ("AskUserQuestion",),
    "job": ("BashOutput", "KillShell"),
}
_FILE_ARGUMENTS = {"path": "file_path", "old_text": "old_string", "new_text": "new_string"}
ARGUMENTS = {
    **dict.fromkeys(("read_file", "write_file", "edit_file"), _FILE_ARGUMENTS),
    "task": {"agent": "subagent_type"},
}


def add_argument_aliases(given: dict[str, Any], renamed: dict[str, str]) -> dict[str, Any]:
    """Return a call's arguments under both Pleat's names and Claude Code's, which `renamed` maps them to.

    The texts of a list of edits are also joined, for a guard that knows only one edit at a time.
    """
    found = given | {theirs: given[ours] for ours, theirs in renamed.items() if ours in given}
    if renamed and isinstance(given.get("edits"), list) and given["edits"]:
        found["edits"] = [add_argument_aliases(each, renamed) for each in given["edits"] if isinstance(each, dict)]
        for key in ("old_string", "new_string"):
            found[key] = "\n".join(str(each.get(key, "")) for each in found["edits"])
    return found


def list_spellings(tool: str, path: object = "") -> tuple[str, ...]:
    """Return Claude Code's names for a tool, and then Pleat's. `path` is the file that a call is about."""
    names = list(TOOLS.get(tool, ()))
    if tool == "edit_file" and str(path).endswith(".ipynb"):
        names.append("NotebookEdit")
    return (*names, tool)
