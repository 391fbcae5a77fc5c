"""The workspace's files as compaction may see them: only what the model could read without asking."""

import os
import re
import subprocess
from collections.abc import Callable

from pleat_tools.editing import notebooks
from pleat_tools.support import files, ripgrep
from pleat_tools.support.values import ToolError
from pleat_tools.support.workspace import Workspace

MOST_FILES = 200
SEARCH_SECONDS = 2


class ReadableFiles:
    def __init__(self, workspace: Workspace, mask: Callable[[str], str]) -> None:
        self._workspace = workspace
        self._mask = mask

    def read(self, name: str) -> str | None:
        """Return a file's masked text, an empty text if it is missing, or None if it may not or cannot be read."""
        space = self._workspace
        try:
            path = space.resolve(name)
            if not space.is_inside(path) or space.may_hold_secrets(path) or files.measure_regular_file(path) > 2 << 20:
                return None
            shown = notebooks.render_if_notebook(path, files.as_utf8(files.load(path)))
            return self._mask(shown.decode("utf-8-sig", "replace").replace("\r\n", "\n"))
        except FileNotFoundError:
            return ""
        except (OSError, ToolError):
            return None

    def find_files_with(self, wanted: list[str]) -> list[str]:
        """Return the names of the files that hold any of some lines, those with the most first."""
        if not (program := ripgrep.find_program()):
            return []
        command = [program, "--no-config", "--no-require-git", "--fixed-strings", "--count", "--null"]
        command += ["--max-filesize=2M", "--file=-", "."]
        given = "\n".join(wanted).replace("\0", "").encode(errors="replace")
        try:
            found = subprocess.run(
                command, cwd=self._workspace.root, input=given, capture_output=True, timeout=SEARCH_SECONDS
            ).stdout
        except subprocess.TimeoutExpired as timeout:
            found = timeout.stdout or b""
        counts = {os.fsdecode(name): int(count) for name, count in re.findall(rb"\./([^\0]+)\0(\d+)\n", found)}
        return sorted(counts, key=lambda name: (-counts[name], name))[:MOST_FILES]
