"""What the command line can find out about a project or a past session without opening a session."""

import asyncio
import contextlib
from pathlib import Path

from pleat.config.loading import Configuration
from pleat.context.journal import Journal
from pleat.history.review.builder import ReviewBuilder
from pleat.safety import sandbox_trust
from pleat.safety.server_trust import approve_servers
from pleat.transcript import storage
from pleat.transcript.answers import decline_unasked
from pleat.transcript.events import Event
from pleat.turns.runtime import Runtime
from pleat.views.review import Review
from pleat_tools.sandbox.sandbox import find_best_back_end
from pleat_tools.support.text import one_line

__all__ = ["approve_servers", "build_review", "describe_set_up", "format_page", "probe_observer", "probe_sandbox"]


def build_review(path: Path, config: Configuration, scope: str) -> Review:
    """Return the review of a transcript. Nothing is written to it, so another process may have it open."""
    runtime = Runtime(config, decline_unasked, resumed=storage.read_header(path))
    journal = Journal(storage.read(path)[0], secrets=runtime.secrets)
    with contextlib.closing(runtime.snapshots):
        # A call may be under way, or a crash may have cut it short.
        changes = runtime.new_recordings(journal).changes
        asyncio.run(changes.record_pending())
        runtime.git_trace.remove()
        return journal.masked(ReviewBuilder(changes.timeline, runtime.workspace, runtime.secrets).build(scope))


def format_page(events: list[Event], config: Configuration, review: Review | None) -> str:
    """Return a recording as a web page, with its secrets masked. Another agent's was saved with them."""
    from pleat.views import page

    masker = Journal(events[:1], secrets=Runtime(config, decline_unasked).secrets)
    return masker.mask(page.format_page(Journal(map(masker.masked, events)), review), said=True)


def probe_sandbox() -> tuple[str, dict[str, bool]]:
    """Return the name of the best back end, and whether each of its probes holds now."""
    back_end = find_best_back_end()
    if back_end.name == "none":
        return back_end.name, {}
    return back_end.name, sandbox_trust.probe(back_end)


async def probe_observer(config: Configuration) -> bool:
    """Return whether the writes of this workspace's commands can be observed."""
    runtime = Runtime(config, decline_unasked)
    try:
        return await asyncio.to_thread(runtime.can_observe)
    finally:
        await runtime.close()


def describe_set_up(config: Configuration) -> tuple[list[str], list[str]]:
    """Return what a session would find of the user's and the project's set-up, and what it would leave out."""
    runtime = Runtime(config, decline_unasked)
    agents_md, settings, adopted = runtime.agents_md, runtime.settings, config.adopted
    found = [f"rules of {len(agents_md.read(file)):,} characters, from {file}" for file in agents_md.list_standing()]
    found += (f"rules for some paths, from {file}" for file in agents_md.scoped)
    found += (f"plugin {plugin.name}, from {plugin.folder}" for plugin in adopted.plugins)
    found += (f"variable {name}" for name in adopted.users_variables | adopted.projects_variables)
    found += (f"Python plugin {name}" for name in runtime.plugins.names)
    found += runtime.extensions.found
    found += (f"MCP server {name}, from {config.sources[f'mcp_servers.{name}']}" for name in settings.mcp_servers)
    for event, groups in settings.hooks.items():
        for group in groups:
            for hook in group.hooks:
                place = ", sandboxed" if hook.command in config.project_hooks else ""
                found.append(f"{event} hook {one_line(hook.command, 60)}{place}")
    of_rules = [*agents_md.remarks.left_out, *agents_md.remarks.unused]
    left_out = [*runtime.left_out, *of_rules, *adopted.unused, *runtime.extensions.unused]
    return found, list(dict.fromkeys(left_out))
