"""The allow rules that the user's "always" answers have made."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pleat.config import paths
from pleat.safety.permissions.rules import Rules

Scope = Literal["here", "everywhere"]
_FILE = "permissions.json"


class RememberedRules:
    """Open sessions share them, so they are read from the disk at every use, and changed under a lock."""

    def __init__(self, root: Path) -> None:
        self._files: dict[Scope, Path] = {
            "here": paths.ensure_shared_folder(root) / _FILE,
            "everywhere": paths.get_data_folder() / _FILE,
        }
        # Version 0.2 gave each worktree a file of its own.
        if (own := paths.ensure_project_folder(root) / _FILE) != self._files["here"] and own.exists():
            self.add("here", _read_rules(own))
            own.unlink(missing_ok=True)

    def list_by_scope(self) -> dict[Scope, Rules]:
        return {scope: _read_rules(file) for scope, file in self._files.items()}

    def all(self) -> Rules:
        return tuple(rule for rules in self.list_by_scope().values() for rule in rules)

    def add(self, scope: Scope, rules: Rules) -> None:
        self._change(scope, lambda known: tuple(dict.fromkeys(known + rules)))

    def forget(self, rule: str) -> None:
        for scope in self._files:
            self._change(scope, lambda known: tuple(each for each in known if each != rule))

    def _change(self, scope: Scope, change: Callable[[Rules], Rules]) -> None:
        """Replace the stored rules of a scope with what `change` makes of them, under the lock."""
        with paths.edit_store(self._files[scope]) as store:
            store["allow"] = change(tuple(store.get("allow", ())))


def _read_rules(file: Path) -> Rules:
    return tuple(paths.read_store(file).get("allow", ()))
