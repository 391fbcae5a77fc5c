"""Finding the workspace's .env files, so that their values are masked."""

import io
import logging
import os
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from pleat.config.secrets import Secrets
from pleat_tools.support import files, ripgrep
from pleat_tools.support.values import ToolError
from pleat_tools.support.workspace import repository_root, within

_ENV_FILE = re.compile(r"(?<!\w)\.env")
_EXAMPLES = (".example", ".sample", ".template", ".dist")


class EnvFiles:
    """Keeps `secrets` up with the workspace's .env files, other than those that git tracks."""

    def __init__(self, root: Path, secrets: Secrets, tracked: Callable[[list[str]], set[str]]) -> None:
        self._root = root
        self._secrets = secrets
        self._tracked = tracked
        self._read: dict[str, int] | None = None  # Each file has the time of change at which it was last read.

    def refresh(self, about: str = "") -> None:
        """Read the files that have changed. New ones are looked for at first, and whenever `about` mentions one."""
        if self._read is None or _ENV_FILE.search(about):
            self._read = dict.fromkeys(self._find(), 0) | (self._read or {})
        for name in (".env", *self._read):
            try:
                changed = (self._root / name).stat().st_mtime_ns
                if changed != self._read.get(name) and (name in self._read or not self._tracked([name])):
                    self._read[name] = changed
                    for variables in _variables(self._root / name):
                        self._secrets.add_variables(variables, private=True)
            except (OSError, ToolError):
                continue

    def _find(self) -> list[str]:
        if not (program := ripgrep.program()):
            return []
        globs = [".env", ".env.*", "*.env", ".envrc", "!node_modules/", "!.git/", "!site-packages/"]
        command = [
            program,
            "--no-config",
            "--files",
            "--no-ignore",
            "--hidden",
            "--follow",
            "--line-buffered",
            "--max-depth=8",
        ]
        command += [f"--glob={glob}" for glob in globs]
        try:
            listing = subprocess.run(command, cwd=self._root, capture_output=True, timeout=2).stdout
        except subprocess.TimeoutExpired as timeout:
            listing = timeout.stdout or b""
        names = [name for name in listing.decode(errors="replace").split("\n")[:-1] if not name.endswith(_EXAMPLES)]
        top = repository_root(self._root) or self._root
        above = (file for folder in self._root.parents if within(folder, top) for file in folder.glob(".env*"))
        names += [os.path.relpath(file, self._root) for file in above if not file.name.endswith(_EXAMPLES)]
        return sorted(set(names) - self._tracked(names[:500]))


def _variables(file: Path) -> Iterator[Mapping[str, str | None]]:
    """The file as a whole, and then line by line: an old value that is commented out or overridden is secret too."""
    from dotenv import dotenv_values

    logging.getLogger("dotenv").addHandler(logging.NullHandler())  # It would report odd lines on the screen.
    text = files.load_text(file, errors="replace")
    for part in (text, *(line.lstrip("# ") for line in text.split("\n")[:2000] if "=" in line)):
        yield dotenv_values(stream=io.StringIO(part), interpolate=False)
