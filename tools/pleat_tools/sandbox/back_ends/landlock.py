"""Landlock, which Linux has even where bubblewrap is missing. It guards files, but not the network."""

import json
import sys

from pleat_tools.sandbox.back_ends import landlock_launcher
from pleat_tools.sandbox.back_ends.back_end import BackEnd, Limits


class Landlock(BackEnd):
    name = "landlock"
    truth = "They write only there, to $TMPDIR and to tools' caches. The network is open."

    @classmethod
    def is_available(cls) -> bool:
        return sys.platform == "linux" and landlock_launcher.read_version() >= 3

    def build_prefix(self, limits: Limits) -> list[str]:
        hidden = [*limits.hidden, *limits.masked_copies]
        rules = json.dumps([list(map(str, limits.writable)), list(map(str, hidden))])
        return [sys.executable, "-IS", landlock_launcher.__file__, rules]
