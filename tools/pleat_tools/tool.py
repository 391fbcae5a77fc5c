"""What a tool is: a typed set of arguments that knows how to run itself."""

import contextlib
import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

from pydantic import ConfigDict, ValidationError

from pleat_tools.editing.notes import Notes
from pleat_tools.sandbox.sandbox import Sandbox
from pleat_tools.shell.jobs import Shell
from pleat_tools.support.schemas import simplify_schema
from pleat_tools.support.skills import Skill
from pleat_tools.support.todo_list import TodoList
from pleat_tools.support.values import Access, Allow, FileView, Image, Output, Refused, ToolError, Value
from pleat_tools.support.workspace import Workspace

__all__ = ["Access", "Env", "FileView", "Host", "Image", "Output", "Refused", "Tool", "ToolError"]


class Host(Protocol):
    """What tools need from the agent that runs them."""

    @property
    def todo_list(self) -> TodoList: ...
    def set_todo_list(self, todo_list: TodoList) -> None: ...
    def request_compaction(self, focus: str, keep: str) -> None: ...
    def unseen_lines(self, text: str) -> int: ...
    async def ask_user(self, question: str, options: tuple[str, ...]) -> str: ...

    async def recall(self, id: int | None, query: str, offset: int) -> str: ...
    async def search_the_web(self, query: str) -> Output: ...
    async def delegate(self, prompt: str, agent: str, show: Callable[[str], None]) -> Output: ...


@dataclass(frozen=True)
class Env:
    """The surroundings of one call."""

    workspace: Workspace
    sandbox: Sandbox
    shell: Shell
    notes: Notes
    skills: dict[str, Skill]
    host: Host
    allow: Allow
    show: Callable[[str], None]  # live output, for the screen


class Tool(Value):
    """Fields are the arguments, and the docstring is what the model is told."""

    model_config = ConfigDict(extra="forbid")

    tool_name: ClassVar[str]
    about: ClassVar[str] = ""  # the argument that says what a call is about; rows show it, and folds keep it
    parallel: ClassVar[bool] = False  # It may run beside other such calls of its step.
    checks_access: ClassVar[bool] = False  # It calls `env.allow` itself, for each thing that it is about to do.
    harmless: ClassVar[bool] = False  # It changes nothing of the user's, so only a rule makes it ask.
    needs_approval: ClassVar[bool] = False  # No undo takes it back, so the user is asked unless a rule allows it.

    async def run(self, env: Env) -> Output:
        raise NotImplementedError

    @classmethod
    def from_arguments(cls, given: dict[str, Any]) -> Self:
        """Build a call from the model's arguments. A null is taken as left out.

        Small models send a list or an object as a string of JSON, which is unpacked.
        """
        given = {name: value for name, value in given.items() if value is not None}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            for fault in error.errors():
                if len(fault["loc"]) == 1 and isinstance(fault["input"], str):
                    with contextlib.suppress(ValueError):
                        given[str(fault["loc"][0])] = json.loads(fault["input"])
            return cls.model_validate(given)

    @classmethod
    def definition(cls) -> dict[str, Any]:
        """Return the name, the description and the schema of the arguments, as the model is sent them."""
        return cls._definition()

    @classmethod
    @functools.cache
    def _definition(cls) -> dict[str, Any]:
        schema = cls.model_json_schema()
        named = schema.pop("$defs", {})
        parameters = simplify_schema(schema, named)
        if "'$ref'" in repr(parameters):  # A type that holds itself cannot be written out.
            parameters["$defs"] = {name: simplify_schema(each, named, tuple(named)) for name, each in named.items()}
        parameters.pop("description", None)
        description = " ".join(inspect.cleandoc(cls.__doc__ or "").split())
        return {"name": cls.tool_name, "description": description, "parameters": parameters}
