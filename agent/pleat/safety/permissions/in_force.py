"""The rules in force: those of the settings, those of Claude Code's, and those that the agent has taken out."""

from dataclasses import replace

from pleat.config import paths
from pleat.config.claude_code import sources
from pleat.config.claude_code.sources import Remarks
from pleat.config.loading import Configuration
from pleat.safety.permissions import claude_rules, held_rules
from pleat_tools.support.text import listed


def with_adopted_rules(loaded: Configuration) -> Configuration:
    settings, left_out = loaded.settings, list(loaded.left_out)
    root = settings.agent_loop.cwd.resolve()
    workspaces = (root, paths.in_checkout(root))  # A new worktree lacks the settings that git ignores.
    folders = dict.fromkeys(folder for each in workspaces for folder in sources.project_folders(each))
    files = sources.read(list(folders), Remarks())  # One that cannot be read has been named already.
    own = claude_rules.adopted([each for each in files if each.scope != "project"], root, left_out)
    adopted = claude_rules.adopted([each for each in files if each.scope == "project"], root, left_out)
    of_project = {verdict: [*adopted[verdict], *loaded.project_permissions.get(verdict, ())] for verdict in adopted}
    held = held_rules.gone(root, of_project)
    if names := listed([rule for rules in held.values() for rule in rules]):
        left_out.append(f"The agent took these out of the settings. They hold until you run `pleat trust`: {names}.")
    joined = {
        verdict: tuple(
            dict.fromkeys((*getattr(settings.permissions, verdict), *own[verdict], *adopted[verdict], *held[verdict]))
        )
        for verdict in held
    }
    settings = settings.model_copy(update={"permissions": settings.permissions.model_copy(update=joined)})
    return replace(loaded, settings=settings, left_out=tuple(left_out), project_permissions=of_project)
