"""The rules in force: those of the settings, those of Claude Code's, and those that the agent has taken out."""

from dataclasses import replace

from pleat.config import paths
from pleat.config.claude_code import sources
from pleat.config.claude_code.sources import Remarks
from pleat.config.loading import Configuration
from pleat.safety.permissions import claude_rules, held_rules
from pleat_tools.support.text import listed


def add_adopted_rules(loaded: Configuration) -> Configuration:
    """Return a configuration with Claude Code's deny and ask rules added, and those that the agent took out."""
    settings, left_out = loaded.settings, list(loaded.left_out)
    root = settings.agent_loop.cwd.resolve()
    workspaces = (root, paths.map_to_checkout(root))  # A new worktree lacks the settings that git ignores.
    folders = dict.fromkeys(folder for each in workspaces for folder in sources.list_project_folders(each))
    files = sources.read_settings(list(folders), Remarks())  # One that cannot be read has been named already.
    own = claude_rules.adopt_rules([each for each in files if each.scope != "project"], root, left_out)
    adopted = claude_rules.adopt_rules([each for each in files if each.scope == "project"], root, left_out)
    of_project = {verdict: [*adopted[verdict], *loaded.project_permissions.get(verdict, ())] for verdict in adopted}
    held = held_rules.list_removed(root, of_project)
    if names := listed([rule for rules in held.values() for rule in rules]):
        left_out.append(
            f"The agent took these out of the settings. They still apply until you run `pleat trust`: {names}."
        )
    joined = {}
    for verdict in held:
        in_force = (*getattr(settings.permissions, verdict), *own[verdict], *adopted[verdict], *held[verdict])
        joined[verdict] = tuple(dict.fromkeys(in_force))
    settings = settings.model_copy(update={"permissions": settings.permissions.model_copy(update=joined)})
    return replace(loaded, settings=settings, left_out=tuple(left_out), project_permissions=of_project)
