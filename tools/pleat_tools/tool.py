"""What a tool is: a typed set of arguments that knows how to run itself."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    from pleat_tools.memory import Notes
    from pleat_tools.shell import Shell
    from pleat_tools.skills import Skill
    from pleat_tools.todo import Plan
    from pleat_tools.workspace import Workspace


class ToolError(Exception):
    """A failure that the model can act on. Its message becomes the call's result."""


class Value(BaseModel):
    """A frozen, typed record. Validators are built on first use, which keeps start-up short."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Image(Value):
    media_type: str
    data: str  # base64


class FileView(Value):
    """The file that a call showed or changed."""

    path: str
    line: int = 0  # where the text starts, from 1; 0 if unknown
    digest: str = ""  # of the whole file, when the model knows it as it then was


class Output(Value):
    text: str
    summary: str = ""  # a few words for the screen and the placeholder, such as "212 lines"
    ok: bool = True
    report: str = ""  # shown to the model in place of `text`, which stays within reach of recall
    diff: str = ""
    file: FileView | None = None
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Access:
    """Something that a tool is about to do."""

    kind: Literal["read", "write", "run", "use"]
    subject: str  # an absolute path, a command, or a tool's name
    detail: str = ""  # the diff or the arguments, for whoever is asked
    unconfined: bool = False  # a command that wants to leave the sandbox
    cwd: Path = Path()  # where a command starts


class Host(Protocol):
    """What tools need from the agent that runs them."""

    @property
    def plan(self) -> Plan: ...
    def set_plan(self, plan: Plan) -> None: ...
    def request_compaction(self, focus: str) -> None: ...
    async def recall(self, id: int | None, query: str, offset: int) -> str: ...
    async def delegate(self, prompt: str, show: Callable[[str], None]) -> Output: ...


@dataclass(frozen=True)
class Env:
    """The surroundings of one call."""

    workspace: Workspace
    shell: Shell
    notes: Notes
    skills: dict[str, Skill]
    host: Host
    allow: Callable[[Access], Awaitable[None]]  # raises ToolError on a refusal
    show: Callable[[str], None]  # live output, for the screen


class Tool(Value):
    """Fields are the arguments, and the docstring is what the model is told."""

    tool_name: ClassVar[str]
    parallel: ClassVar[bool] = False  # may run beside other such calls of its step
    checks_access: ClassVar[bool] = False  # calls `env.allow` itself, or changes nothing of the user's

    async def run(self, env: Env) -> Output:
        raise NotImplementedError

    @classmethod
    def definition(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        parameters = _lean(schema, schema.pop("$defs", {}))
        parameters.pop("description", None)
        description = " ".join(inspect.cleandoc(cls.__doc__ or "").split())
        return {"name": cls.tool_name, "description": description, "parameters": parameters}


def _lean(schema: dict[str, Any], named: dict[str, Any]) -> dict[str, Any]:
    """Schemas are paid for in every request, and some servers refuse `$ref` and `anyOf`."""
    if options := [option for option in schema.get("anyOf", []) if option != {"type": "null"}]:
        schema = {**schema, **options[0], "anyOf": None} if len(options) == 1 else schema
    if "$ref" in schema:
        schema = named[schema["$ref"].rpartition("/")[2]]
    noise = ("title", "default", "minimum", "maximum", "exclusiveMinimum", "minLength")
    lean = {key: value for key, value in schema.items() if key not in noise and value is not None}
    if "properties" in lean:
        lean["properties"] = {name: _lean(field, named) for name, field in lean["properties"].items()}
    if "items" in lean:
        lean["items"] = _lean(lean["items"], named)
    return lean
