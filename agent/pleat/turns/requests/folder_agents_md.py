"""A subfolder's AGENTS.md is pinned once the agent first works in that folder. So are rules for some paths."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from pleat.compaction import truncate
from pleat.compaction.compactor import Compactor
from pleat.context import tokens
from pleat.context.quoting import tagged
from pleat.errors import UsageError
from pleat.extensions.agents_md import AgentsMd
from pleat.transcript.events import Pin, Unpin
from pleat_tools.support import files
from pleat_tools.support.values import ToolError

MOST_TOKENS = 8000


def pin_new(compactor: Compactor, agents_md: AgentsMd, root: Path, places: Iterable[Path]) -> None:
    with contextlib.suppress(OSError, ToolError):  # A place's name or a rule's pattern may be unusable.
        for file in agents_md.list_for_paths(places):
            name = str(file.relative_to(root) if file.is_relative_to(root) else file)
            if name not in compactor.context.pinned_agents_md:
                _pin(compactor, agents_md, name, file)


def pin_again(compactor: Compactor, agents_md: AgentsMd, root: Path) -> None:
    """Replace the pins of rules that have been edited, and remove those of rules that have been deleted."""
    for pin in [pin for pin in compactor.context.pins.values() if pin.agents_md]:
        file = root / pin.agents_md
        if files.is_changed_since(file, pin.time):
            compactor.journal.record(Unpin(pin=pin.id))
            if agents_md.is_usable(file):
                _pin(compactor, agents_md, pin.agents_md, file)


def _pin(compactor: Compactor, agents_md: AgentsMd, name: str, file: Path) -> None:
    """Pin as much of a file as there is room for: a vendored folder's rules must not crowd out the work."""
    try:
        whole = agents_md.read(file)
    except UsageError as error:
        whole = ""
        compactor.journal.warn(f"Those rules are left out: {error}")
    part = tokens.head(whole, min(compactor.room_for_pins // 2, MOST_TOKENS))
    if not part or part != whole:
        part += f"\n[Read the rest in {name}.]"
    text = tagged("pinned", part, f'rules="{name}"')
    compactor.journal.record(Pin(text=text, label=name, agents_md=name, tokens=truncate.count_message_tokens(text)))
