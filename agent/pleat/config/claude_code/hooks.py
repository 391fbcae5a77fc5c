"""Claude Code's hooks as Pleat's settings."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from pleat.config.claude_code.sources import Remarks, as_list, get_table
from pleat.config.schema import GUARD_EVENTS, Hook, HookEvent, HookGroup, describe_fault
from pleat_tools.support.text import listed

DEFAULT_SECONDS = 600
_HOOK_KEYS = {field.alias or name for name, field in Hook.model_fields.items()} | {"args"}


def translate_hooks(given: dict[str, Any], file: Path, variables: dict[str, str], remarks: Remarks) -> dict[str, Any]:
    """Return a `hooks` section in Pleat's form, and remark on what is left out. `variables` are a plugin's."""
    found: dict[str, list[Any]] = defaultdict(list)
    if unknown := [event for event in given if event not in get_args(HookEvent)]:
        remarks.left_out.append(f"Hooks of {file} are left out, as Pleat has no such event: {listed(unknown, 40)}.")
    for event, group, hook in _walk_hooks(given):
        adapted = {"timeout": DEFAULT_SECONDS, **hook, "variables": list(variables.items())}
        single = {"matcher": group.get("matcher") or "", "hooks": [adapted]}
        if fault := describe_fault(HookGroup, single):
            remarks.left_out.append(f"A {event} hook of {file} is left out: {fault}.")
        else:
            found[event].append(single)
    name_unknown_keys(given, file, remarks)
    return dict(found)


def name_unknown_keys(given: dict[str, Any], file: Path, remarks: Remarks) -> None:
    """Add a remark for each key in a `hooks` section that Pleat does not act on."""
    unknown: dict[str, set[str]] = defaultdict(set)  # the events of each
    for event, group, hook in _walk_hooks(given):
        if "command" not in hook:
            continue
        for key in (hook.keys() - _HOOK_KEYS) | (group.keys() - HookGroup.model_fields.keys()):
            unknown[key].add(event)
    for key, events in sorted(unknown.items()):
        is_a_guard = not events.isdisjoint(GUARD_EVENTS) and key not in ("statusMessage", "description", "once")
        remarks.add(f"The hooks of {file} run without their key {key}.", is_a_guard)


def _walk_hooks(given: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Yield each hook of a known event, after its event and its group. A group with none gives one empty hook."""
    for event in get_args(HookEvent):
        for group in map(get_table, as_list(given.get(event))):
            for hook in as_list(group.get("hooks")) or [None]:
                yield event, group, get_table(hook)
