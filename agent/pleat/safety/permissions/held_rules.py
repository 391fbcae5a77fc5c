"""A project's deny and ask rules outlast the agent's own change of the files that set them.

Those files are writable, so that git can work on them. Without this, the agent could lift its own limits.
"""

from pathlib import Path

from pleat.config import paths
from pleat.config.claude_code.sources import PROJECT_FILES

ByVerdict = dict[str, list[str]]  # the rules under "deny", and those under "ask"
_SETTINGS_FILES = (*PROJECT_FILES, "settings.json")


def hold_if_changed(root: Path, changed: tuple[str, ...], of_project: ByVerdict) -> None:
    """Store the project's rules so that they stay in force, if a settings file is among the changed ones."""
    if any(of_project.values()) and any(name.replace("../", "") in _SETTINGS_FILES for name in changed):
        with paths.edit_store(paths.get_held_rules_file(root)) as store:
            store |= {verdict: sorted({*store.get(verdict, ()), *rules}) for verdict, rules in of_project.items()}


def list_removed(root: Path, of_project: ByVerdict) -> ByVerdict:
    """Return the held rules that the project's files no longer have. `pleat trust` lets them go."""
    held = paths.read_store(paths.get_held_rules_file(root))
    return {
        verdict: [rule for rule in held.get(verdict, ()) if rule not in rules] for verdict, rules in of_project.items()
    }
