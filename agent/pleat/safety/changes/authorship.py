"""What a command line suggests about the files that the command changes.

A snapshot cannot tell the agent's writes from the user's. This guess decides only what starts ticked in an undo's
list, and what is asked about before a command where a snapshot has no room. Git's own work needs no guess.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath

from pleat_tools.shell import syntax
from pleat_tools.shell.syntax import UNKNOWN, Words
from pleat_tools.support.globs import matches

_REMOVERS = {"rm", "rmdir", "unlink", "mv"}
# When these are given a folder or a pattern, they act on all that it stands for. `pytest tests` does not.
_FILE_PROGRAMS = _REMOVERS | {
    "cp", "mkdir", "ln", "touch", "chmod", "rsync", "shred", "truncate", "dd", "tee", "sed", "perl", "gzip", "gunzip",
    "bzip2", "xz", "zstd",
}  # fmt: skip
_READERS = {"cat", "head", "tail", "grep", "rg", "ls", "wc", "diff", "mypy", "git"}
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|php|sh|bash|deno|bun")
_WORD = re.compile(r"""[^\s'"`;|&()<>=,:\\]+""")


class CommandLine:
    def __init__(self, text: str, root: Path, cwd: str = "") -> None:
        """`cwd` is where it starts, named from the root."""
        parsed = syntax.parse(text)
        folders = [root / cwd]
        for words in (words for words in parsed.parts if words[0] == "cd" and UNKNOWN not in words):
            folders += [folders[0] / words[-1], folders[-1] / words[-1]]

        def from_the_root(words: Iterable[str]) -> set[str]:
            """As patterns. Which `cd` a word comes after is not known, so each is tried."""
            return {
                f"/{posixpath.relpath(folder / word, root)}" for word in words if word != UNKNOWN for folder in folders
            }

        mentions = Counter[str](_WORD.findall(text))
        mentions |= Counter(word for words in parsed.parts for word in words)
        mentions.subtract(word for words in parsed.parts for word in _only_read(words))
        self._words = from_the_root(+mentions)
        targets = [name for kind, name in parsed.redirects if kind == "write"]
        for words in parsed.parts:
            if _FILE_PROGRAMS.intersection(syntax.programs(words)) or "-delete" in words:
                targets += (word.removeprefix("of=") for word in words[1:] if word[:1] != "-")
        self._targets = from_the_root([*targets, *re.findall(r"\bfor \w+ in (\S*\*[^\s;]*)", text)])
        self._cleans = any(words[0] == "git" and {"clean", "stash"} & set(words) for words in parsed.parts)
        self.only_removes = parsed.plain and all(words[0] in {*_REMOVERS, "cd", "ls", "echo"} for words in parsed.parts)

    def names(self, name: str) -> bool:
        """Whether it names a path, or the file that the path was made from, as `gzip a.csv` makes a.csv.gz."""
        return f"/{name}" in self._words or self._acts_on(name) or self._acts_on(posixpath.splitext(name)[0])

    def may_destroy(self, name: str) -> bool:
        """Whether it seems to remove or overwrite a path, or something under it."""
        reaches_into = any(target.startswith(f"/{name}/") for target in self._targets)
        return self._acts_on(name) or reaches_into or self._cleans or "/." in self._targets

    def _acts_on(self, name: str) -> bool:
        places = [name, *map(str, PurePath(name).parents[:-1])]
        return any(matches(f"/{place}", target) for target in self._targets for place in places)


def _only_read(words: Words) -> list[str]:
    """The files that a simple command runs or shows. The user may well be editing those meanwhile."""
    program = PurePath(words[0]).name
    arguments = [word for word in words[1:] if not word.startswith("-")]
    if program in _READERS or "pytest" in words:
        return arguments
    return [words[0], *arguments[:1]] if _INTERPRETER.fullmatch(program) else [words[0]]
