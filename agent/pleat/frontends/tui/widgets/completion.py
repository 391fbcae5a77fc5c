"""What a half-typed /command or @file could become."""

import asyncio
import functools
import os
from pathlib import Path

from pleat.frontends.tui.widgets.composer import Completion
from pleat.session import Session
from pleat_tools.support import ripgrep
from pleat_tools.support.text import one_line

MOST = 50  # completions offered
MOST_BYTES = 4 << 20  # of file names listed


class Completer:
    def __init__(self, session: Session) -> None:
        self._session, self._files = session, list[str]()
        self.complete = functools.lru_cache(8)(self._complete)

    async def list_files(self) -> None:
        """Read the workspace's file names again, for completing @file."""
        if not (program := ripgrep.find_program()):
            return
        listing = '"$0" --no-config --files --hidden --no-require-git --glob="!.git" 2>/dev/null | head -c "$1"'
        process = await asyncio.create_subprocess_exec(
            *("sh", "-c", listing, program, str(MOST_BYTES)),
            cwd=self._session.root,
            env={"PATH": os.environ["PATH"], "HOME": str(Path.home())},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
        output, _ = await process.communicate()
        names = output.decode(errors="replace").split("\n")[:-1]  # The last piece is empty, or was cut short.
        self._files = sorted(filter(str.isprintable, names), key=lambda name: (len(name), name))
        self.complete.cache_clear()

    def _complete(self, word: str) -> list[Completion]:
        """Return the commands that start with a /word, or the files whose path holds an @word."""
        if word.startswith("/"):
            commands = self._session.commands.items()
            return sorted((name, one_line(each.help, 80)) for name, each in commands if name.startswith(word))
        wanted = word[1:].lower()
        found = [name for name in self._files if wanted in name.lower()]
        found.sort(key=lambda name: not name.lower().rpartition("/")[2].startswith(wanted))
        if found and os.path.isfile(self._session.root / word[1:]):  # noqa: PTH113 (never raises)
            found = list(dict.fromkeys([word[1:], *found]))  # An ignored file is in no list, but can be named.
        return [(f'@"{name}"' if " " in name else f"@{name}", "") for name in found[:MOST]]
