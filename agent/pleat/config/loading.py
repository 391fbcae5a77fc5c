"""Finding, trusting and merging settings files."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pleat.config import paths
from pleat.config.claude_code import adoption, hooks
from pleat.config.claude_code.adoption import Adopted
from pleat.config.claude_code.sources import get_table
from pleat.config.json_files import FILE_LIMIT, read_object
from pleat.config.merging import Merged
from pleat.config.output_schema import OutputSchema
from pleat.config.providers.known import PROVIDERS
from pleat.config.schema import Hook, Llm, Settings, describe_fault
from pleat.config.trust import Untrusted, is_trusted
from pleat.errors import UsageError
from pleat_tools.support import files

# The settings that stand for "compaction off" in a comparison.
ONLY_WHEN_FORCED = ("keep_recent_tool_results=1000000", "threshold_tokens=auto", "thresholds.semantic_compact=1")


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    sources: dict[str, str] = field(default_factory=dict)  # where each key that is set came from
    files: tuple[Path, ...] = ()
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    named_file: Path | None = None  # by --settings
    with_project: bool = True
    folder: Path | None = None  # Its ./settings.json was looked for here.
    adopted: Adopted = field(default_factory=Adopted)  # from Claude Code's set-up
    left_out: tuple[str, ...] = ()
    project_files: tuple[Path, ...] = ()  # those of `files` that came with the project
    project_permissions: dict[str, Any] = field(default_factory=dict)  # the rules that came with the project
    project_hooks: frozenset[str] = frozenset()  # the commands of the hooks that only those set
    # These come from the command line alone.
    names_model: bool = False  # The model is not to be the one that a resumed session had.
    appended_prompt: str = ""
    output_schema: OutputSchema | None = None
    saves_session: bool = True

    def at(self, workspace: Path) -> "Configuration":
        """Return this configuration with another folder as its workspace."""
        agent_loop = self.settings.agent_loop.model_copy(update={"cwd": workspace})
        return replace(self, settings=self.settings.model_copy(update={"agent_loop": agent_loop}))

    def model(self, name: str, current: Llm) -> Llm:
        """Return the settings for a profile, or for another model at the server in use."""
        if name in self.settings.profiles:
            return self._load_profile(name).llm
        same_server = (each.llm for each in self._list_endpoints() if each.llm.base_url == current.base_url)
        if configured := next((llm for llm in same_server if llm.model == name), None):
            return configured.model_copy(update={"reasoning_effort": current.reasoning_effort})
        # A window or a price in the settings was meant for the model that is named beside it.
        return current.model_copy(update={"model": name, "context_window": None, "prices": None})

    def summary_model(self, llm: Llm) -> str:
        """Return the model that writes summaries for another. A name counts only at the server that it was set for."""
        same_server = (each for each in self._list_endpoints() if each.llm.base_url == llm.base_url)
        named = next((each.context_compact.summary_model for each in same_server), None)
        return named or llm.fast_model or llm.model

    def _list_endpoints(self) -> Iterator[Settings]:
        """Yield the settings in force, and then those that the files give with each profile and with none."""
        yield self.settings
        for profile in (*self.settings.profiles, None):
            with contextlib.suppress(UsageError):  # A profile that is not in use may lack a variable.
                yield self._load_profile(profile)

    def _load_profile(self, profile: str | None) -> Settings:
        return load(self.named_file, profile, with_project=self.with_project, folder=self.folder).settings


def get_user_file() -> Path:
    return paths.get_config_folder() / "settings.json"


def find_project_file(folder: Path | None = None) -> Path | None:
    """Return ./settings.json, unless it is missing or is another program's."""
    file = ((folder or Path()) / "settings.json").resolve()
    if not file.is_file() or file == get_user_file() or file.stat().st_size > FILE_LIMIT:
        return None
    try:
        given = read_object(file)
    except UsageError:  # broken: is it meant for Pleat?
        return file if re.search(r"\b(llm|context_compact|agent_loop)\b", files.load_text(file, "replace")) else None
    return file if any(isinstance(given.get(section), dict) for section in Settings.model_fields) else None


def load(
    file: Path | None = None,
    profile: str | None = None,
    flags: dict[str, Any] | None = None,
    *,
    with_project: bool = True,
    with_model: bool = True,
    folder: Path | None = None,
) -> Configuration:
    """Read and merge the settings, and return them with where each came from.

    Later wins: the environment, the user's file, ./settings.json, `file`, the profile, `flags`.

    `folder` stands in for the current one. What the workspace has for other agents comes before all of these.
    """
    found = [get_user_file()] if get_user_file().exists() else []
    of_project = []
    project = find_project_file(folder) if with_project else None
    if project and not (file and file.resolve() == project):
        if not is_trusted(project):
            raise Untrusted(project)
        found.append(project)
        of_project.append(project)
    if file:
        found.append(file.absolute())
    layers = {path: read_object(path) for path in found}

    merged = _merge_layers(layers, profile, flags, folder)
    settings = merged.finish(with_model)
    adopted = adoption.adopt(settings.agent_loop.cwd.resolve()) if with_model else Adopted()
    if adopted.layers:
        merged = _merge_layers(adopted.layers | layers, profile, flags, folder)
        settings = merged.finish(with_model)
    for path, layer in layers.items():
        hooks.name_unknown_keys(get_table(layer, "hooks"), path, adopted)
    of_others = [*adopted.trusted, *adopted.of_projects_plugins, *of_project]
    own_layers = [layer for path, layer in (adopted.layers | layers).items() if path not in of_others]
    in_force: set[str] = set()
    for groups in settings.hooks.values():
        for group in groups:
            in_force.update(hook.command for hook in group.hooks)
    return Configuration(
        settings,
        sources={".".join(key): merged.sources[key] for key in merged.values},
        files=tuple(path.resolve() for path in dict.fromkeys((*adopted.layers, *adopted.trusted, *found))),
        secrets=merged.real_secrets,
        named_file=file,
        with_project=with_project,
        folder=folder,
        adopted=adopted,
        left_out=tuple(adopted.left_out),
        project_files=tuple(path.resolve() for path in of_others),
        project_permissions=next((layers[path].get("permissions") or {} for path in of_project), {}),
        project_hooks=frozenset(
            in_force - _find_hook_commands([get_table(layer, "hooks") for layer in (*own_layers, flags)])
        ),
    )


def _merge_layers(
    layers: dict[Path, dict[str, Any]], profile: str | None, flags: dict[str, Any] | None, folder: Path | None
) -> Merged:
    """Merge the environment, the files' layers, the profile and the flags, in that order."""
    merged = Merged()
    if folder:
        merged.add({"agent_loop": {"cwd": str(folder)}}, "the editor")
    address, key = os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
    if address or key:
        llm = {"base_url": address or PROVIDERS["openai"].address, "api_key": key or ""}
        merged.add({"llm": llm}, "the environment")
    for path, layer in layers.items():
        merged.add(layer, str(path), path.parent)
    if profile:
        merged.use_profile(profile)
    merged.add(flags or {}, "the command line", folder or Path.cwd())
    return merged


def _find_hook_commands(value: Any) -> set[str]:
    """Return the commands of the valid hooks in some settings, at any depth."""
    commands: set[str] = set()
    if isinstance(value, dict):
        if "command" in value and not describe_fault(Hook, value):
            commands.add(Hook.model_validate(value).command)
        commands |= _find_hook_commands(list(value.values()))
    elif isinstance(value, list | tuple):
        for inner in value:
            commands |= _find_hook_commands(inner)
    return commands


def parse_assignments(pairs: Iterable[str]) -> dict[str, Any]:
    """Return `KEY=VALUE` pairs as a layer of settings. A key with no section is one of context_compact's."""
    layer: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(f"{pair} should be KEY=VALUE.")
        names = key.strip().split(".")
        if names[0] not in Settings.model_fields:
            names.insert(0, "context_compact")
        if len(names) == 1:
            raise UsageError(f"{key} is a section. Name a setting in it, as in {key}.NAME=VALUE.")
        section = layer
        for name in names[:-1]:
            section = section.setdefault(name, {})
            if not isinstance(section, dict):
                raise UsageError(f"{key} lies inside a setting that is already set.")
        try:
            section[names[-1]] = json.loads(text)
        except ValueError:
            section[names[-1]] = text
    return layer


def save_model(llm: dict[str, str]) -> None:
    """Write the first run's choice to the user's file, keeping its other sections."""
    given = read_object(get_user_file()) if get_user_file().exists() else {}
    paths.get_config_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    if given:  # comments do not survive the rewrite
        get_user_file().replace(get_user_file().with_suffix(".json.bak"))
    get_user_file().touch()
    get_user_file().chmod(0o600)
    files.save(get_user_file(), json.dumps({**given, "llm": llm}, indent=2, ensure_ascii=False).encode() + b"\n")
