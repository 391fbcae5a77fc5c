"""Claude Code's names for tools and their arguments, which people's hooks and subagents use."""

TOOLS = {
    "bash": ("Bash",),
    "read_file": ("Read",),
    "write_file": ("Write",),
    "edit_file": ("Edit", "MultiEdit", "NotebookEdit"),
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


def spellings(tool: str) -> tuple[str, ...]:
    """Claude Code's names for a tool, and then Pleat's."""
    return (*TOOLS.get(tool, ()), tool)
