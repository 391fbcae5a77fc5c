"""What a command line says about the files that the command changes.

The user, or another session, may save a file while a command runs. A snapshot cannot tell who wrote what, so a
change counts as the agent's only where there is evidence.
"""

import hashlib
import posixpath
import re
import stat
from collections import Counter
from pathlib import Path, PurePath

from pleat.safety import git
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Differences
from pleat_tools.support import syntax
from pleat_tools.support.globs import matches
from pleat_tools.support.syntax import Words

# When these are given a folder or a pattern, they act on all that it stands for. `pytest tests` does not.
_FILE_PROGRAMS = {
    "rm", "rmdir", "mv", "cp", "mkdir", "ln", "touch", "chmod", "rsync", "shred", "truncate", "dd", "tee", "unlink",
    "sed", "perl", "gzip", "gunzip", "bzip2", "xz", "zstd",
}  # fmt: skip
_READERS = {"cat", "head", "tail", "grep", "rg", "ls", "wc", "diff", "mypy"}
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|php|sh|bash|deno|bun")
_WORD = re.compile(r"""[^\s'"`;|&()<>=,:\\]+""")


class CommandLine:
    def __init__(self, text: str, root: Path) -> None:
        parsed = syntax.parse(text)

        def relative(word: str) -> str:
            """The directory that a word starts from is not known, so it is matched against the ends of paths."""
            return re.sub(r"^(\.\./)+", "", posixpath.normpath(word.removeprefix(f"{root}/")))

        self._programs = {PurePath(word).name for words in parsed.parts for word in syntax.programs(words)}
        mentions = Counter(relative(word) for word in _WORD.findall(text))
        mentions |= Counter(relative(word) for words in parsed.parts for word in words)
        mentions.subtract(relative(word) for words in parsed.parts for word in _only_read(words))
        self._words = set(+mentions)
        self._targets = {relative(name) for kind, name in parsed.redirects if kind == "write"}
        for words in parsed.parts:
            if _FILE_PROGRAMS.intersection(syntax.programs(words)) or "-delete" in words:
                self._targets |= {relative(word.removeprefix("of=")) for word in words[1:] if word[:1] != "-"}
        self._cleans = any(words[0] == "git" and {"clean", "stash"} & set(words) for words in parsed.parts)

    @property
    def runs_git(self) -> bool:
        return "git" in self._programs

    def names(self, name: str) -> bool:
        """Whether it names a path, or the file that the path was made from, as `gzip a.csv` makes a.csv.gz."""
        parts = name.split("/")
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        return not self._words.isdisjoint(endings) or self._acts_on(name) or self._acts_on(posixpath.splitext(name)[0])

    def may_destroy(self, name: str) -> bool:
        """Whether it seems to remove or overwrite a path, or something under it."""
        reaches_into = any(target.startswith(f"{name}/") for target in self._targets)
        return self._acts_on(name) or reaches_into or self._cleans or "." in self._targets

    def _acts_on(self, name: str) -> bool:
        places = [name, *map(str, PurePath(name).parents[:-1])]
        return any(matches(place, target) for target in self._targets if target[:1] != "!" for place in places)


def _only_read(words: Words) -> list[str]:
    """The files that a simple command runs or shows. The user may well be editing those meanwhile."""
    program = PurePath(words[0]).name
    arguments = [word for word in words[1:] if not word.startswith("-")]
    if program in _READERS or "pytest" in words:
        return arguments
    return [words[0], *arguments[:1]] if _INTERPRETER.fullmatch(program) else [words[0]]


def unexplained(command: str, differences: Differences, snapshots: Snapshots) -> set[str]:
    """The paths that changed while a command ran, and that nothing ties to the command."""
    line = CommandLine(command, snapshots.root)
    removed = {old.content for old, new in differences.values() if new == ABSENT and old.content}
    names = set()
    for name, (old, new) in differences.items():
        was_moved = old == ABSENT and new.content in removed
        is_gits_own = line.runs_git and snapshots.repository_of(name)
        if new != ABSENT and not stat.S_ISDIR(new.mode) and not (was_moved or is_gits_own or line.names(name)):
            names.add(name)
    return names - _checked_out(names, differences, snapshots) if names and line.runs_git else names


def _checked_out(names: set[str], differences: Differences, snapshots: Snapshots) -> set[str]:
    """The files that now hold just what a changed git index says. Git wrote those, or the agent staged them."""
    found = set()
    for index, (_, version) in differences.items():
        repository = snapshots.repository_of(index)
        if not repository or PurePath(index).name != "index" or version.coverage != "kept":
            continue
        blobs = set(git.staged(snapshots.read(version)).values())
        for name in names:
            new = differences[name][1]
            if new.coverage == "kept" and _blob_id(snapshots.read(new)) in blobs:
                found.add(name)
    return found


def _blob_id(data: bytes) -> bytes:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).digest()
