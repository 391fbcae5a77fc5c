"""What an agent and its subagents share: the settings, the workspace and what keeps it safe, and the tools."""

import functools
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from weakref import WeakSet

from pleat.config import paths
from pleat.config.claude_code import sources
from pleat.config.loading import Configuration
from pleat.context.journal import Journal
from pleat.errors import UsageError
from pleat.extensions.agents_md import AgentsMd
from pleat.extensions.discovery import discover
from pleat.extensions.hooks import Hooks
from pleat.extensions.mcp.servers import McpClients
from pleat.extensions.plugins import Plugins
from pleat.goals.sealing import SealedCommands
from pleat.history.observing.client import Observer
from pleat.history.recorder import ChangeRecorder
from pleat.history.repositories.trace import GitTrace
from pleat.history.storage.generated import GeneratedFolders
from pleat.history.storage.layout import Layout
from pleat.history.storage.snapshots import Snapshots
from pleat.masking.fingerprints import Fingerprints
from pleat.masking.pasted import PastedKeys
from pleat.masking.secrets import KEY_MASK, Secrets
from pleat.safety import hook_files, sandbox_trust, server_trust
from pleat.safety.checkouts import StandIns, find_checkout
from pleat.safety.hook_runner import HookRunner
from pleat.safety.permissions import held_rules, in_force, rules
from pleat.safety.permissions.checker import PermissionChecker
from pleat.safety.permissions.denied_files import DeniedFiles
from pleat.safety.pushes.guard import PushGuard
from pleat.safety.pushes.search import PushSearch
from pleat.safety.recording import Recordings
from pleat.safety.secret_sources import SecretSources
from pleat.transcript.answers import Asker
from pleat.transcript.events import Change, Header
from pleat_tools.built_in import BUILT_IN
from pleat_tools.editing.notes import Notes
from pleat_tools.load_skill import LoadSkill
from pleat_tools.sandbox.back_ends.back_end import BackEnd
from pleat_tools.sandbox.copies import Copy
from pleat_tools.sandbox.sandbox import Sandbox, find_best_back_end
from pleat_tools.shell.jobs import Job, Preamble, Shell
from pleat_tools.support import files
from pleat_tools.support.values import Refused
from pleat_tools.support.workspace import CREDENTIALS, Workspace, is_within
from pleat_tools.task import Task, build_task_with_agents
from pleat_tools.tool import Tool


class Runtime:
    def __init__(
        self,
        loaded: Configuration,
        ask: Asker,
        own_tools: Sequence[type[Tool]] = (),
        resumed: Header | None = None,
    ) -> None:
        self.config = config = in_force.add_adopted_rules(loaded)
        self.settings = settings = config.settings
        self.ask = ask
        self.on_port: Callable[[int, int], None] = lambda inside, outside: None  # A command has begun to listen.
        adopted = config.adopted
        variables = {**os.environ, **adopted.users_variables}
        self.environment = {k: v for k, v in variables.items() if not any(key in v for key in config.secrets)}
        self._preamble = Preamble(adopted.projects_variables)
        permissions, root = settings.permissions, settings.agent_loop.cwd.resolve()
        writable = (root, paths.map_to_checkout(root), *permissions.writable)
        self.plugins = Plugins(writable, (tool.tool_name for tool in (*BUILT_IN, *own_tools)))
        own_tools = (*own_tools, *self.plugins.tools)
        self._check_rules([tool.tool_name for tool in (*BUILT_IN, *own_tools)])

        try:
            root.mkdir(parents=True, exist_ok=True)
            store = paths.ensure_project_folder(root)
            self.workspace = space = self._workspace(root)
            self.git_trace = GitTrace(space.scratch / f"git-trace-{uuid.uuid4().hex[:8]}")
            for_pushes = space.scratch / f"pushes-{uuid.uuid4().hex[:8]}"
            back_end = find_best_back_end() if permissions.sandbox == "auto" else BackEnd
            self.sandbox = Sandbox(
                space,
                back_end,
                self._masked_copies(store),
                [self.git_trace.file, PushGuard.locate_requests(for_pushes)],
                self._local_ports,
                lambda inside, outside: self.on_port(inside, outside),
                sandbox_trust.has_passed(back_end),
                checkout=find_checkout(root),
                make_stand_in=StandIns().make,
            )
        except OSError as error:
            raise UsageError(f"Cannot use {error.filename}: {error.strerror}.") from error

        self.extensions = discover(root, adopted.plugins)
        self.skills = self.extensions.skills_for_model
        self.agents_md = AgentsMd(space, adopted.excluded_rules, adopted.excluded_by_project)
        self.notes = Notes(paths.ensure_shared_folder(root) / "memories")
        self.notes.take_over(store / "memories")  # Version 0.2 gave each worktree notes of its own.

        skill_folders = (skill.folder for skill in self.extensions.skills.values())
        readable = (settings.context_compact.transcript_dir, space.home_layers, *skill_folders)
        self.permissions = PermissionChecker(permissions, self.sandbox, ask, readable)
        self.denied_files = DeniedFiles(space, permissions.deny)
        unrecorded = [*space.hidden, *space.protected]
        layout = Layout(root, self.sandbox.git_folders, self.sandbox.work_tree, unrecorded, self.notes.folder)
        if not config.saves_session:
            self._passing_store.mkdir(parents=True, exist_ok=True)
        lasting = Snapshots(layout, store)
        self.snapshots = lasting if config.saves_session else Snapshots(layout, self._passing_store)
        self._observer = Observer(self.snapshots)
        self._added_variables = adopted.users_variables | adopted.projects_variables
        self._secret_sources = SecretSources(
            space,
            self._added_variables,
            resumed.time if resumed else None,
            lasting.read_past_contents,
        )
        self.secrets = self._new_secrets(self._secret_sources)
        self.push_guard = PushGuard(for_pushes, PushSearch(space, self.secrets, self.find_secrets_as_of))
        self.sealed_commands = SealedCommands((store if config.saves_session else self._passing_store) / "checks")

        self.servers = self._new_servers()
        agents = {name: agent.description for name, agent in self.extensions.agents.items()}
        built_in = (build_task_with_agents(agents) if tool is Task and agents else tool for tool in BUILT_IN)
        self._tools = (*(tool for tool in built_in if tool is not LoadSkill or self.skills), *own_tools)
        self._shells: WeakSet[Shell] = WeakSet()

    def _new_servers(self) -> McpClients:
        servers, root = self.settings.mcp_servers, self.workspace.root
        environment = {**self.environment, "CLAUDE_PROJECT_DIR": str(root)}
        server_trust.register(servers.values(), root)
        enclose = functools.partial(server_trust.enclose_server, sandbox=self.sandbox)
        return McpClients(servers, root, environment, self.secrets.add_key, enclose)

    def _check_rules(self, tool_names: list[str]) -> None:
        """Raise UsageError for a permission rule that can never match."""
        permissions = self.settings.permissions
        try:
            rules.refuse_unmatchable(permissions.ask + permissions.deny, tool_names)
            rules.refuse_unmatchable(permissions.allow, tool_names, to_allow=True)
        except UsageError as error:
            if not self.plugins.left_out:
                raise
            self.plugins.left_out.append(str(error))  # The rule may name a tool of the plugin that is broken.

    @property
    def left_out(self) -> list[str]:
        """A sentence for each part of the user's set-up that they would miss."""
        return [*self.config.left_out, *self.extensions.left_out, *self.plugins.left_out]

    def tools(self) -> dict[str, type[Tool]]:
        """Return the tools by name, in a fixed order. One that a rule denies outright is left out."""
        deny = self.settings.permissions.deny
        offered = (*self._tools, *self.servers.list_offered_tools())
        return {tool.tool_name: tool for tool in offered if not (deny and rules.names_tool(deny, tool.tool_name))}

    def unlisted_tool(self, name: str) -> type[Tool] | None:
        if rules.names_tool(self.settings.permissions.deny, name):
            raise Refused("Refused: a deny rule in the user's permissions forbids this tool.")
        return LoadSkill if name == LoadSkill.tool_name else self.servers.tool(name)

    def new_shell(self, on_job_end: Callable[[int, Job], None] | None = None, copy: Copy | None = None) -> Shell:
        """Return a new shell in the workspace, or in a copy of it."""
        environment = self.environment | self.git_trace.variables
        enclose = functools.partial(self.sandbox.enclose, copy=copy)
        shell = Shell(
            copy.cwd if copy else self.workspace.root,
            environment,
            enclose,
            self.denied_files.withhold,
            on_job_end,
            self._preamble,
        )
        if not copy:  # In a copy, no ref can move.
            shell.unless_watched = self.git_trace.variables_for_refs
            folders = (self.workspace.root / ".git", *self.sandbox.git_folders)
            if not any((folder / "refs/heads").is_dir() for folder in folders):
                # The repository has a reftable, or may be made with one. A write to that does not name the ref.
                shell.environment |= shell.unless_watched
        self._shells.add(shell)
        return shell

    def running_jobs(self) -> list[Job]:
        return [job for shell in self._shells for job in shell.running_jobs]

    def send_to_background(self) -> None:
        for shell in (shell for shell in self._shells if shell.lets_commands_overrun):
            shell.in_foreground.clear()

    def can_observe(self) -> bool:
        """Return whether the writes of sandboxed commands are observed. It blocks the first time."""
        return self._observer.works_with(self.sandbox.kind, self.sandbox.open_plain_prefix)

    def new_recordings(self, journal: Journal) -> Recordings:
        changes = ChangeRecorder(journal, self.snapshots, self._observer, self.git_trace, self.running_jobs)
        changes.background.takes_generated = self.sandbox.kind == "none" or sys.platform != "linux"
        return Recordings(changes, self.permissions, journal, self.can_observe)

    def new_hooks(self, journal: Journal, recordings: Recordings) -> Hooks:
        environment = self.environment | self.git_trace.variables | self.git_trace.variables_for_refs
        runner = HookRunner(
            self.permissions, recordings, self.denied_files, environment, self.config.project_hooks, self._preamble
        )
        return Hooks(self.settings, journal, runner, lambda: self.permissions.mode)

    def find_secrets_as_of(self, commit: str) -> Secrets:
        """Return the secrets for which only what an earlier commit holds counts as public. It blocks."""
        sources = SecretSources(self.workspace, self._added_variables, public_commit=commit)
        secrets = self._new_secrets(sources)
        secrets.refresh()
        return secrets

    def _new_secrets(self, sources: SecretSources) -> Secrets:
        folder, is_saved = paths.ensure_shared_folder(self.workspace.root), self.config.saves_session
        fingerprints = Fingerprints(folder / "fingerprints", is_saved)
        pasted_keys = PastedKeys(Fingerprints(folder / "pasted-fingerprints", is_saved))
        return Secrets(self.config.secrets, self.settings.permissions.unmasked, sources, fingerprints, pasted_keys)

    def look_for_secrets(self, text: str, folder: Path, changed: Iterable[str] = (), output: str = "") -> None:
        self._secret_sources.learn_from_named_files(self.secrets, text, folder, changed, output)

    def note_change(self, change: Change) -> None:
        """Stop trusting what a new change has touched."""
        root = self.workspace.root
        held_rules.hold_if_changed(root, change.paths, self.config.project_permissions)
        if not change.actor or change.actor.kind in ("setup", "hook", "user"):  # These do what the user has said.
            return
        self._secret_sources.written.update(set(change.paths) - set(change.doubtful))
        folders = GeneratedFolders(self.snapshots.layout)
        if any(folders.find(name) and not folders.is_in_cache(name) for name in change.paths):
            hook_files.note_change_of_installs(root)

    async def close(self) -> None:
        self._observer.close()
        self.snapshots.close()
        self.git_trace.remove()
        self.push_guard.close()
        try:
            await self.servers.close()
        finally:
            self.sandbox.close()

    @property
    def _passing_store(self) -> Path:
        """The folder for the snapshots of a session that is not saved. It is deleted with the transcript."""
        return self.settings.context_compact.transcript_dir.resolve() / "snapshots"

    def _local_ports(self) -> list[int]:
        return self.permissions.list_local_ports()

    def _workspace(self, root: Path) -> Workspace:
        permissions, home = self.settings.permissions, Path.home()
        transcripts = self.settings.context_compact.transcript_dir.resolve()
        own = (
            paths.get_data_folder(),
            paths.get_cache_folder() / "models.json",
            paths.get_cache_folder() / "mcp.json",
            transcripts,
        )
        return Workspace(
            root=root,
            scratch=paths.get_scratch_folder(root),
            hidden=(
                *((home / name).resolve() for name in CREDENTIALS),
                *paths.list_private(),
                paths.get_projects_folder().resolve(),  # The snapshots have copies of files that a rule denies.
                *([] if self.config.saves_session else [self._passing_store]),
                paths.ensure_keepers_folder(),
            ),
            protected=(
                *(file for file in self.config.files if file not in self.config.project_files),
                *(path for path in own if not is_within(root, path)),
                *(
                    path for path in sources.list_users_program_files() if is_within(path, root) and path != root
                ),  # as in dotfiles
            ),
            writable=permissions.writable,
            unsearched=tuple(rules.list_arguments(permissions.deny + permissions.ask, "read")),
        )

    def _masked_copies(self, store: Path) -> dict[Path, Path]:
        """Write a copy without the keys of each settings file that holds any, and return those by their originals."""
        masked_copies = {}
        for file in self.config.files:
            text = safe = files.load_text(file)
            for secret in self.config.secrets:
                safe = safe.replace(secret, KEY_MASK)
            if safe != text and not self.workspace.is_hidden(file):
                masked_copies[file] = store / f"{paths.make_folder_name(file)}.redacted"
                files.save(masked_copies[file], safe.encode())
        return masked_copies
