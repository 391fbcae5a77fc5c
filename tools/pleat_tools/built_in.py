"""The built-in tools. Each is the one `Tool` that its module defines."""

import importlib

from pleat_tools.tool import Tool

# The model is offered them in this order.
_MODULES = (
    "bash",
    "read_file",
    "write_file",
    "edit_file",
    "grep",
    "glob",
    "job",
    "compact",
    "recall",
    "todo",
    "memory",
    "task",
    "load_skill",
    "web_fetch",
    "web_search",
    "ask_user",
)


def _import_tool(name: str) -> type[Tool]:
    module = importlib.import_module(f"pleat_tools.{name}")
    (tool,) = (each for each in Tool.__subclasses__() if each.__module__ == module.__name__)
    return tool


BUILT_IN = tuple(map(_import_tool, _MODULES))
