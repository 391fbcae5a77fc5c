"""Finding the skills, the commands and the named subagents of the user and of the project."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pleat.config.claude_code import sources
from pleat.config.claude_code.plugins import Plugin
from pleat.config.claude_code.sources import Remarks
from pleat.extensions import claude_names, front_matter
from pleat_tools.support.skills import Skill
from pleat_tools.support.text import listed, one_line
from pleat_tools.support.values import ToolError
from pleat_tools.support.workspace import find_repository_root, has_a_secrets_name, is_within

_HOMES = (".claude", ".agents")  # Where both have the same name, the later wins.
_PATTERNS = {"skills": "*/SKILL.md", "commands": "**/*.md", "agents": "**/*.md"}
_PROMPT_KEYS = {"name", "description", "argument-hint", "arguments", "disable-model-invocation", "user-invocable"}
_HONOURED = {
    "skills": {*_PROMPT_KEYS, "when_to_use", "license", "metadata", "compatibility"},
    "commands": _PROMPT_KEYS,
    "agents": {"name", "description", "tools", "disallowedTools", "model"},
}
_GUARDS = ("hooks", "disallowed-tools", "permissionMode: plan")
_LEFT_AS_TEXT = re.compile(r"(?<!\S)!`|```!|\$\{CLAUDE_(?:SESSION_ID|EFFORT)\}")


@dataclass(frozen=True)
class PromptCommand:
    """A slash command that sends a prompt."""

    name: str
    description: str
    hint: str
    body: str
    argument_names: tuple[str, ...]


@dataclass(frozen=True)
class NamedAgent:
    name: str
    description: str
    prompt: str
    tools: tuple[str, ...]  # With none named, it has them all.
    barred_tools: tuple[str, ...]
    model: str

    def may_use(self, tool: str) -> bool:
        """Return whether this subagent may use a tool. It always has `recall`, as its context is compacted too."""

        def is_among(names: tuple[str, ...]) -> bool:
            return any(fnmatchcase(spelling, name) for name in names for spelling in claude_names.list_spellings(tool))

        if tool == "recall":
            return True
        is_granted = not self.tools or is_among(self.tools)
        return is_granted and not is_among(self.barred_tools)


@dataclass
class Extensions(Remarks):
    skills: dict[str, Skill] = field(default_factory=dict)
    commands: dict[str, PromptCommand] = field(default_factory=dict)
    agents: dict[str, NamedAgent] = field(default_factory=dict)
    found: list[str] = field(default_factory=list)  # a line for each, with its file

    @property
    def skills_for_model(self) -> dict[str, Skill]:
        return {name: skill for name, skill in self.skills.items() if skill.for_model}


def discover(root: Path, plugins: Sequence[Plugin] = ()) -> Extensions:
    """Find the skills, commands and subagents of the plugins, the user and the project.

    The project's replace the user's of the same name. A plugin's are named PLUGIN:NAME.
    """
    extensions, project = Extensions(), find_repository_root(root) or root
    variables = {"CLAUDE_PROJECT_DIR": str(root)}
    for plugin, kind in itertools.product(plugins, _PATTERNS):
        for place in plugin.list_places(kind):
            folder = _Folder(place, kind, variables | plugin.variables, plugin.folder.resolve(), f"{plugin.name}:")
            folder.add_to(extensions)
    homes: list[tuple[Path, Path | None]] = [(sources.get_home(), None), (Path.home() / ".agents", None)]
    homes += ((folder / home, project) for folder in sources.list_project_folders(root) for home in _HOMES)
    for (home, bounds), kind in itertools.product(homes, _PATTERNS):
        _Folder(home / kind, kind, variables, bounds).add_to(extensions)
    return extensions


@dataclass(frozen=True)
class _Folder:
    place: Path  # A plugin may name one skill, or one file.
    kind: str
    variables: dict[str, str]
    bounds: Path | None  # No link may lead out of here.
    prefix: str = ""

    def add_to(self, extensions: Extensions) -> None:
        """Add what this folder's files define to `extensions`, with a remark for each file that is left out."""
        single = [file for file in (self.place, self.place / "SKILL.md") if self.prefix and file.is_file()]
        noun = "subagent" if self.kind == "agents" else self.kind.removesuffix("s")
        names_here: set[str] = set()
        for file in single or sorted(self.place.glob(_PATTERNS[self.kind])):
            try:
                if self.bounds and (not is_within(file.resolve(), self.bounds) or has_a_secrets_name(file.resolve())):
                    raise ValueError("it is a link that leads out of the project, or to a secret")
                fields, body = front_matter.read(file)
                made = [each for each in self._build_extensions(file, fields, body) if each.name not in names_here]
                if not made:
                    raise ValueError("another one there has the same name")
            except (ValueError, OSError, ToolError) as error:
                extensions.left_out.append(f"The {noun} {file} is left out: {str(error).rstrip('.')}.")
                continue
            names_here |= {each.name for each in made}
            getattr(extensions, self.kind).update({each.name: each for each in made})
            extensions.found.append(f"{noun} {made[0].name}, from {file}")
            self._remark_on_unsupported(f"The {noun} {file}", fields, body, extensions)

    def _build_extensions(
        self, file: Path, fields: dict[str, Any], body: str
    ) -> Sequence[Skill | PromptCommand | NamedAgent]:
        """Return the skill or the subagent that a file defines, or its command under each of its names."""
        for name, value in (self.variables | {"CLAUDE_SKILL_DIR": str(file.parent.resolve())}).items():
            body = body.replace(f"${{{name}}}", value)
        if self.kind == "commands":  # One in a subfolder is /FOLDER:NAME, and /NAME too if that is free.
            long_name = file.stem
            if file != self.place:
                long_name = ":".join(file.relative_to(self.place).with_suffix("").parts)
            names = dict.fromkeys((long_name, file.stem))
            return [_build_command(self.prefix + _choose_name("", name), fields, body) for name in names]
        if self.kind == "skills":
            return [_build_skill(self.prefix + _choose_name(fields.get("name"), file.parent.name), file, fields, body)]
        return [_build_agent(self.prefix + _choose_name(fields.get("name"), file.stem), fields, body)]

    def _remark_on_unsupported(self, subject: str, fields: dict[str, Any], body: str, remarks: Remarks) -> None:
        """Add remarks on the front matter keys, inline commands and variables that Pleat does not act on."""
        rest = [key for key in fields if key not in _HONOURED[self.kind]]
        if guards := [key for key in rest if key in _GUARDS or f"{key}: {fields[key]}" in _GUARDS]:
            remarks.left_out.append(f"{subject} runs without its {listed(guards)}.")
        if others := [key for key in rest if key not in guards]:
            remarks.unused.append(f"{subject} has keys that are not used: {listed(others, 50)}.")
        if _LEFT_AS_TEXT.search(body):
            remarks.unused.append(f"{subject} has a !`command` or a variable that the model gets as text.")


def _choose_name(given: Any, file_name: str) -> str:
    """Return the given name, or else the file's, with dashes for characters that a command cannot have."""
    return re.sub(r"[^\w:-]+", "-", one_line(front_matter.as_text(given) or file_name, 64))


def _require_description(fields: dict[str, Any]) -> str:
    if not (description := one_line(front_matter.as_text(fields.get("description")), 1024)):
        raise ValueError("it has no front matter with a description")
    return description


def _build_skill(name: str, file: Path, fields: dict[str, Any], body: str) -> Skill:
    return Skill(
        name,
        one_line(f"{_require_description(fields)} {front_matter.as_text(fields.get('when_to_use'))}", 1536),
        body,
        file.parent.resolve(),
        for_model=not front_matter.is_true(fields.get("disable-model-invocation")),
        for_user=front_matter.is_true(fields.get("user-invocable", True)),
        argument_names=front_matter.as_names(fields.get("arguments")),
    )


def _build_command(name: str, fields: dict[str, Any], body: str) -> PromptCommand:
    if not body:
        raise ValueError("it is empty")
    description = one_line(front_matter.as_text(fields.get("description")) or body.lstrip("# "), 200)
    hint, names = front_matter.as_text(fields.get("argument-hint")), front_matter.as_names(fields.get("arguments"))
    return PromptCommand(name, description, hint, body, names)


def _build_agent(name: str, fields: dict[str, Any], body: str) -> NamedAgent:
    tools, barred = (front_matter.as_names(fields.get(key)) for key in ("tools", "disallowedTools"))
    return NamedAgent(
        name, _require_description(fields), body, tools, barred, front_matter.as_text(fields.get("model"))
    )
