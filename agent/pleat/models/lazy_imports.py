"""Importing only the parts of an SDK that are used.

An SDK's `__init__.py` files import thousands of generated types, which takes most of a second. Here such a file is
read as an index instead: a name is imported from its own module on first use. For any name that the index does not
explain, the file runs after all.
"""

import contextlib
import functools
import importlib
import importlib.util
import re
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

SDKS = ("openai", "anthropic")
_RELATIVE_IMPORT = re.compile(r"^from (\.[\w.]*\w) import (?:\(([^)]*)\)|(.*))", re.M)


def install() -> None:
    """Import the SDKs lazily from now on. This changes the whole process, so only Pleat's own program calls it."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] not in SDKS:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec and spec.submodule_search_locations and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _IndexLoader(name, spec.loader.path)
        return spec


class _IndexLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        self._running_in: set[int] = set()  # the threads that have begun to run the file
        vars(module)["__getattr__"] = functools.partial(self._look_up, module)

    def _look_up(self, package: ModuleType, name: str) -> Any:
        """Return what a name is in the package, importing as little as possible."""
        with contextlib.suppress(ImportError):  # The modules may work only in the order in which the file has them.
            if home := self._homes.get(name):
                module, its_name = home
                vars(package)[name] = getattr(importlib.import_module(module, self.name), its_name)
                return vars(package)[name]
            if name.isidentifier() and importlib.util.find_spec(f"{self.name}.{name}"):
                return importlib.import_module(f"{self.name}.{name}")
        if threading.get_ident() in self._running_in:
            raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
        self._run_the_file(package)
        return getattr(package, name)

    def _run_the_file(self, package: ModuleType) -> None:
        names = vars(package)
        already_set = {name: value for name, value in names.items() if not isinstance(value, ModuleType | None)}
        hook = already_set.pop("__getattr__", None)  # It stays meanwhile, for the other threads.
        self._running_in.add(threading.get_ident())
        super().exec_module(package)
        if names.get("__getattr__") is hook:
            names.pop("__getattr__", None)
        names.update(already_set)  # A plugin may have set `openai.api_key`.

    @functools.cached_property
    def _homes(self) -> dict[str, tuple[str, str]]:
        """For each name that the file imports from a module of its package: that module, and the name there."""
        homes = {}
        for module, in_brackets, on_the_line in _RELATIVE_IMPORT.findall(self.get_source(self.name) or ""):
            for imported in re.sub(r"#.*", "", in_brackets or on_the_line).split(","):
                if words := imported.split():  # `Name`, or `Name as Alias`
                    homes[words[-1]] = (module, words[0])
        return homes
