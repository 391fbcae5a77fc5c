"""What an agent and its subagents share: the workspace with its guards, the tools, the notes and the skills."""

import os
import threading
import uuid
from collections.abc import Iterable
from pathlib import Path

from pleat.config import paths
from pleat.config.loading import Configuration
from pleat.config.schema import Settings
from pleat.errors import UsageError
from pleat.extensions.discovery import discover
from pleat.extensions.rules_files import RulesFiles
from pleat.masking.secrets import KEY_MASK, Secrets
from pleat.runtime import prompt
from pleat.runtime.disk import WorkspaceDisk
from pleat.runtime.mcp.servers import McpClients
from pleat.safety import claude_rules, held_rules, rules
from pleat.safety.denied_files import DeniedFiles
from pleat.safety.git_trace import GitTrace
from pleat.safety.held_rules import ByVerdict
from pleat.safety.hook_runner import HookRunner
from pleat.safety.permissions import Guard
from pleat.safety.secret_sources import SecretSources
from pleat.safety.snapshots.layout import Layout
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.transcript.answers import Asker
from pleat.transcript.events import Change, Event
from pleat.transcript.live import LiveEvent
from pleat_tools.ask_user import AskUser
from pleat_tools.bash import Bash
from pleat_tools.compact import Compact
from pleat_tools.edit_file import EditFile
from pleat_tools.glob import Glob
from pleat_tools.grep import Grep
from pleat_tools.job import JobControl
from pleat_tools.load_skill import LoadSkill
from pleat_tools.memory import Memory
from pleat_tools.read_file import ReadFile
from pleat_tools.recall import Recall
from pleat_tools.sandbox.back_end import BackEnd
from pleat_tools.sandbox.sandbox import Sandbox, best_back_end
from pleat_tools.support import files
from pleat_tools.support.notes import Notes
from pleat_tools.support.shell import Shell
from pleat_tools.support.text import listed
from pleat_tools.support.values import Refused
from pleat_tools.support.workspace import CREDENTIALS, Workspace, repository_root, within
from pleat_tools.task import Task, with_named_agents
from pleat_tools.todo import UpdateTodo
from pleat_tools.tool import Tool
from pleat_tools.web_fetch import WebFetch
from pleat_tools.write_file import WriteFile

BUILT_IN: tuple[type[Tool], ...] = (
    Bash, ReadFile, WriteFile, EditFile, Grep, Glob, JobControl, Compact, Recall, UpdateTodo, Memory, Task, LoadSkill,
    WebFetch, AskUser,
)  # fmt: skip


class Runtime:
    def __init__(self, configuration: Configuration, ask: Asker, own_tools: Iterable[type[Tool]] = ()) -> None:
        self.config = configuration
        self.ask = ask
        rules_left_out: list[str] = []
        settings, self._project_rules = _with_adopted_rules(configuration, rules_left_out)
        self.settings = settings
        self._keys = configuration.secrets
        self.environment = {k: v for k, v in os.environ.items() if not any(key in v for key in self._keys)}
        self.secrets = Secrets(self._keys, settings.permissions.unmasked)
        own_tools = tuple(own_tools)
        permissions = settings.permissions
        tool_names = [tool.tool_name for tool in (*BUILT_IN, *own_tools)]
        rules.refuse_unmatchable(permissions.ask + permissions.deny, tool_names)
        rules.refuse_unmatchable(permissions.allow, tool_names, to_allow=True)
        try:
            (root := settings.agent_loop.cwd.resolve()).mkdir(parents=True, exist_ok=True)
            store = paths.project(root)
            self.workspace = space = self._workspace(root, configuration)
            back_end = best_back_end() if settings.permissions.sandbox == "auto" else BackEnd
            self.sandbox = Sandbox(space, back_end, self._masked_copies(configuration.files, store))
        except OSError as error:
            raise UsageError(f"Cannot use {error.filename}: {error.strerror}.") from error
        self.extensions = discover(root)
        self.extensions.left_out += rules_left_out
        self.skills = self.extensions.skills_for_model
        self.rules_files = RulesFiles(space)
        readable = (
            settings.context_compact.transcript_dir,
            *(skill.folder for skill in self.extensions.skills.values()),
        )
        self.guard = Guard(settings.permissions, self.sandbox, ask, readable)
        self.sandbox.ports_to_lend = self.guard.local_ports
        layout = Layout(root, self.sandbox.git_folders, self.sandbox.work_tree)
        self.snapshots = Snapshots(layout, store, [*space.hidden, *space.protected])
        self.git_trace = GitTrace(space.scratch / f"git-trace-{uuid.uuid4().hex[:8]}")
        self.sandbox.scratch_files.append(self.git_trace.file)
        self.denied_files = DeniedFiles(space, settings.permissions.deny)
        self.secrets.sources = self.secret_sources = SecretSources(space, self.secrets)
        self.disk = WorkspaceDisk(space, self.secrets.mask)
        self.notes = Notes(paths.shared(root) / "memories")
        self.notes.take_over(store / "memories")  # Version 0.2 gave each worktree notes of its own.
        self.servers = McpClients(settings.mcp_servers, root, self.secrets.add_key)
        agents = {name: agent.description for name, agent in self.extensions.agents.items()}
        built_in = (with_named_agents(agents) if tool is Task and agents else tool for tool in BUILT_IN)
        self._tools = (*(tool for tool in built_in if tool is not LoadSkill or self.skills), *own_tools)
        self._warming = threading.Thread(target=self.snapshots.warm_up, daemon=True)

    def tools(self) -> dict[str, type[Tool]]:
        """In a fixed order. One that a rule denies outright is not offered."""
        deny = self.settings.permissions.deny
        offered = (*self._tools, *self.servers.offered())
        return {tool.tool_name: tool for tool in offered if not rules.names_tool(deny, tool.tool_name)}

    def unlisted_tool(self, name: str) -> type[Tool] | None:
        if rules.names_tool(self.settings.permissions.deny, name):
            raise Refused("Refused: a deny rule in the user's permissions forbids this tool.")
        return LoadSkill if name == LoadSkill.tool_name else self.servers.tool(name)

    def new_shell(self) -> Shell:
        environment = self.environment | self.git_trace.variables
        return Shell(self.workspace.root, environment, self.sandbox.enclose, self.denied_files.withhold)

    def hear(self, event: Event | LiveEvent) -> None:
        if isinstance(event, Change):
            held_rules.hold_if_changed(self.workspace.root, event.paths, self._project_rules)

    def new_hook_runner(self) -> HookRunner:
        environment = self.environment | self.git_trace.variables
        return HookRunner(self.guard, self.denied_files, environment, self.config.project_hooks)

    def opening(self, window: int) -> str:
        return prompt.opening(self.workspace.root, self.notes, self.environment, window)

    def warm_up(self) -> None:
        """The first snapshot is the slow one, so it is taken while the model thinks."""
        if not self._warming.ident:
            self._warming.start()

    async def close(self) -> None:
        self.snapshots.close()
        self.git_trace.remove()
        self.sandbox.close()
        await self.servers.close()

    def _workspace(self, root: Path, configuration: Configuration) -> Workspace:
        permissions, home = self.settings.permissions, Path.home()
        transcripts = self.settings.context_compact.transcript_dir.resolve()
        own = (paths.data(), paths.cache() / "models.json", paths.cache() / "mcp.json", transcripts)
        return Workspace(
            root=root,
            scratch=paths.cache() / "scratch" / paths.key_of(root),
            hidden=(*((home / name).resolve() for name in CREDENTIALS), paths.config()),
            protected=(
                *(file for file in configuration.files if file not in configuration.project_files),
                *(path for path in own if not within(root, path)),
            ),
            writable=permissions.writable,
            unsearched=tuple(rules.arguments_of(permissions.deny + permissions.ask, "read")),
        )

    def _masked_copies(self, settings_files: Iterable[Path], store: Path) -> dict[Path, Path]:
        """Copies, without the keys, of the settings files that hold any."""
        masked_copies = {}
        for file in settings_files:
            text = safe = files.load_text(file)
            for secret in self._keys:
                safe = safe.replace(secret, KEY_MASK)
            if safe != text and not self.workspace.is_hidden(file):
                masked_copies[file] = store / f"{paths.key_of(file)}.redacted"
                files.save(masked_copies[file], safe.encode())
        return masked_copies


def _with_adopted_rules(configuration: Configuration, left_out: list[str]) -> tuple[Settings, ByVerdict]:
    """The settings with Claude Code's rules and the held ones; and all the rules that come from the project."""
    settings, home = configuration.settings, Path.home()
    root = settings.agent_loop.cwd.resolve()
    folders = [folder for folder in (repository_root(root) or root, root) if folder != home]
    own, adopted = (claude_rules.adopted(each, root, left_out) for each in ([home], folders))
    of_project = {
        verdict: [*adopted[verdict], *configuration.project_permissions.get(verdict, ())] for verdict in adopted
    }
    held = held_rules.gone(root, of_project)
    if names := [rule for rules in held.values() for rule in rules]:
        left_out.append(
            f"The agent took these out of the settings. They hold until you run `pleat trust`: {listed(names)}."
        )
    joined = {
        verdict: (*getattr(settings.permissions, verdict), *own[verdict], *adopted[verdict], *held[verdict])
        for verdict in held
    }
    return settings.model_copy(update={"permissions": settings.permissions.model_copy(update=joined)}), of_project
