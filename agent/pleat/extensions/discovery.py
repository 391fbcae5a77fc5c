"""Finding the skills, the commands and the named subagents of the user and of the project."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pleat.extensions import claude_names, front_matter
from pleat_tools.support.skills import Skill
from pleat_tools.support.text import one_line
from pleat_tools.support.values import ToolError
from pleat_tools.support.workspace import has_a_secrets_name, repository_root, within

_HOMES = (".claude", ".agents")  # Where both have the same name, the later wins.
_WORD = re.compile(r"""(["'])(.+?)\1(?!\S)|\S+""")  # Quotes join words, and an apostrophe is just a letter.


@dataclass(frozen=True)
class PromptCommand:
    """A slash command that sends a prompt."""

    name: str
    description: str
    hint: str
    body: str


@dataclass(frozen=True)
class NamedAgent:
    name: str
    description: str
    prompt: str
    tools: tuple[str, ...]  # With none named, it has them all.
    barred_tools: tuple[str, ...]
    model: str

    def may_use(self, tool: str) -> bool:
        """It always has `recall`, because its own context is compacted too."""

        def is_among(names: tuple[str, ...]) -> bool:
            return any(fnmatchcase(spelling, name) for name in names for spelling in claude_names.spellings(tool))

        return tool == "recall" or ((not self.tools or is_among(self.tools)) and not is_among(self.barred_tools))


@dataclass
class Extensions:
    skills: dict[str, Skill] = field(default_factory=dict)
    commands: dict[str, PromptCommand] = field(default_factory=dict)
    agents: dict[str, NamedAgent] = field(default_factory=dict)
    found: list[str] = field(default_factory=list)  # a line for each, with its file
    left_out: list[str] = field(default_factory=list)

    @property
    def skills_for_model(self) -> dict[str, Skill]:
        return {name: skill for name, skill in self.skills.items() if skill.for_model}


def discover(root: Path) -> Extensions:
    """The project's take the place of the user's that have the same name."""
    extensions = Extensions()
    kinds: list[tuple[str, str, Callable[[Path], Any], dict[str, Any]]] = [
        ("skill", "skills/*/SKILL.md", _skill, extensions.skills),
        ("command", "commands/**/*.md", _command, extensions.commands),
        ("subagent", "agents/**/*.md", _agent, extensions.agents),
    ]
    project = repository_root(root) or root
    for folder, home, (kind, pattern, read, known) in itertools.product(
        dict.fromkeys((Path.home(), project, root)), _HOMES, kinds
    ):
        names_here: set[str] = set()
        for file in sorted((folder / home).glob(pattern)):
            try:
                if folder != Path.home() and (
                    not within(file.resolve(), project) or has_a_secrets_name(file.resolve())
                ):
                    raise ValueError("it is a link that leads out of the project, or to a secret")
                each = read(file)
                if each.name in names_here:
                    raise ValueError("another one there has the same name")
                names_here.add(each.name)
            except (ValueError, OSError, ToolError) as error:
                extensions.left_out.append(f"The {kind} {file} is left out: {str(error).rstrip('.')}.")
                continue
            known[each.name] = each
            extensions.found.append(f"{kind} {each.name}, from {file}")
    return extensions


def with_arguments(body: str, argument: str) -> str:
    """Fill in $ARGUMENTS, and $1 to $9. A body that has none of these gets the argument after it."""
    words = [found[2] or found[0] for found in _WORD.finditer(argument)]

    def value(mark: re.Match[str]) -> str:
        if not (mark[1] or mark[2]):
            return argument
        index = int(mark[1]) if mark[1] else int(mark[2]) - 1
        return words[index] if index < len(words) else ""

    filled, marks = re.subn(r"\$ARGUMENTS(?:\[(\d+)\])?|\$([1-9])(?![\d.,]\d|\d)", value, body)
    return filled if marks else f"{body}\n\n{argument}".strip()


def _name(given: Any, file_name: str) -> str:
    return re.sub(r"[^\w:-]+", "-", one_line(front_matter.as_text(given) or file_name, 64))


def _description(fields: dict[str, Any]) -> str:
    if not (description := one_line(front_matter.as_text(fields.get("description")), 1024)):
        raise ValueError("it has no front matter with a description")
    return description


def _skill(file: Path) -> Skill:
    fields, body = front_matter.read(file)
    return Skill(
        _name(fields.get("name"), file.parent.name),
        _description(fields),
        body,
        file.parent.resolve(),
        for_model=not front_matter.is_true(fields.get("disable-model-invocation")),
        for_user=front_matter.is_true(fields.get("user-invocable", True)),
    )


def _command(file: Path) -> PromptCommand:
    fields, body = front_matter.read(file)
    if not body:
        raise ValueError("it is empty")
    description = one_line(front_matter.as_text(fields.get("description")) or body.lstrip("# "), 200)
    return PromptCommand(_name("", file.stem), description, front_matter.as_text(fields.get("argument-hint")), body)


def _agent(file: Path) -> NamedAgent:
    fields, body = front_matter.read(file)
    tools, barred = (front_matter.as_names(fields.get(key)) for key in ("tools", "disallowedTools"))
    return NamedAgent(
        _name(fields.get("name"), file.stem),
        _description(fields),
        body,
        tools,
        barred,
        front_matter.as_text(fields.get("model")),
    )
