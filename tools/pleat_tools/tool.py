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


_NOISE = ("title", "default", "minimum", "maximum", "exclusiveMinimum", "minLength", "discriminator")


class ToolError(Exception):
    """A failure that the model can act on. Its message becomes the call's result."""


class Refused(ToolError):
    """The rules, the mode or the user did not let a call go ahead."""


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
    instructs: bool = False  # The text is instructions, such as a skill's, and stays in view.


@dataclass(frozen=True)
class Access:
    """Something that a tool is about to do."""

    kind: Literal["read", "write", "run", "use"]
    subject: str  # an absolute path, a command, or a tool's name
    detail: str = ""  # This is the diff, the arguments, or the variables that earlier commands have set.
    unconfined: bool = False  # a command that wants to leave the sandbox
    cwd: Path = Path()  # where a command starts
    harmless: bool = False  # The tool changes nothing of the user's.


class Host(Protocol):
    """What tools need from the agent that runs them."""

    @property
    def plan(self) -> Plan: ...
    def set_plan(self, plan: Plan) -> None: ...
    def request_compaction(self, focus: str) -> None: ...
    def has_seen(self, text: str) -> bool: ...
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

    model_config = ConfigDict(extra="forbid")

    tool_name: ClassVar[str]
    parallel: ClassVar[bool] = False  # may run beside other such calls of its step
    checks_access: ClassVar[bool] = False  # It calls `env.allow` itself, for each thing that it is about to do.
    harmless: ClassVar[bool] = False  # It changes nothing of the user's, so only a rule makes it ask.

    async def run(self, env: Env) -> Output:
        raise NotImplementedError

    @classmethod
    def definition(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        named = schema.pop("$defs", {})
        parameters = _lean(schema, named)
        if "'$ref'" in repr(parameters):  # A type that holds itself cannot be written out.
            parameters["$defs"] = {name: _lean(each, named, tuple(named)) for name, each in named.items()}
        parameters.pop("description", None)
        description = " ".join(inspect.cleandoc(cls.__doc__ or "").split())
        return {"name": cls.tool_name, "description": description, "parameters": parameters}


def _lean(schema: dict[str, Any], named: dict[str, Any], inside: tuple[str, ...] = ()) -> dict[str, Any]:
    """Schemas are paid for in every request, and some servers refuse `$ref` and `anyOf`."""
    options = [option for option in schema.get("anyOf", []) if option != {"type": "null"}]
    if len(options) == 1:
        schema = {**schema, **options[0], "anyOf": None}
    if schema.get("$ref") and (name := schema["$ref"].rpartition("/")[2]) not in inside:
        return _lean({**named[name], **schema, "$ref": None}, named, (*inside, name))
    lean = {key: value for key, value in schema.items() if key not in _NOISE and value is not None}
    if lean.get("additionalProperties") is False:
        del lean["additionalProperties"]
    for key, value in lean.items():
        if key in ("properties", "patternProperties"):
            lean[key] = {name: _lean(field, named, inside) for name, field in value.items()}
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            lean[key] = [_lean(option, named, inside) for option in value]
        elif key in ("items", "additionalProperties", "propertyNames") and isinstance(value, dict):
            lean[key] = _lean(value, named, inside)
    return lean
