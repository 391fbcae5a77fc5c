"""Whether a tool may do what it is about to: yes, no, or ask."""

import asyncio
import re
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

from pleat import folders
from pleat.safety import readonly
from pleat.settings import Mode, Permissions
from pleat_tools import syntax
from pleat_tools.glob import matches
from pleat_tools.sandbox import Sandbox
from pleat_tools.syntax import UNKNOWN, Words
from pleat_tools.tool import Access, ToolError
from pleat_tools.workspace import within

_WRAPPERS = ("sudo", "doas", "env", "xargs", "timeout", "nohup", "nice", "time", "command", "exec", "setsid", "stdbuf")


@dataclass(frozen=True)
class Question:
    title: str
    detail: str = ""
    language: str = "text"
    rules: tuple[str, ...] = ()  # what "always" would allow


@dataclass(frozen=True)
class Answer:
    yes: bool
    always: bool = False
    note: str = ""


Asker = Callable[[Question], Awaitable[Answer]]


async def always_yes(question: Question) -> Answer:
    return Answer(True)


async def nobody_there(question: Question) -> Answer:
    return Answer(False, note="This needs the user's approval, and nobody can be asked (run with --yes to allow it).")


def arguments_of(rules: tuple[str, ...], kind: str) -> list[str]:
    return [found[1].strip() for rule in rules if (found := re.fullmatch(rf"{kind}\((.*)\)", rule))]


def names_tool(rules: tuple[str, ...], tool: str) -> bool:
    return any(fnmatchcase(tool, rule) for rule in rules if "(" not in rule)


class Guard:
    def __init__(self, rules: Permissions, sandbox: Sandbox, ask: Asker, readable: tuple[Path, ...] = ()) -> None:
        self.mode: Mode = rules.mode
        self.ask, self._rules, self._sandbox, self._workspace = ask, rules, sandbox, sandbox.workspace
        self._readable = readable
        self._store = folders.project(self._workspace.root) / "permissions.json"
        self._remembered: tuple[str, ...] = tuple(folders.read_store(self._store).get("allow", ()))
        self._asking = asyncio.Lock()  # calls that run side by side ask in turn

    async def check(self, tool: str, access: Access) -> None:
        """Returns if the access may go ahead, and raises ToolError if not."""
        if not self._question(tool, access):
            return
        async with self._asking:
            if not (question := self._question(tool, access)):
                return
            answer = await self.ask(question)
        if not answer.yes:
            raise ToolError(f"Refused. {answer.note or 'The user said no.'}")
        if answer.always:
            self._remembered += question.rules
            folders.update_store(self._store, "allow", self._remembered)

    def changes_nothing(self, access: Access) -> bool:
        if access.kind == "run":
            return not access.unconfined and readonly.only_looks(access.subject, self._workspace, access.cwd)
        return access.kind == "read"

    def _question(self, tool: str, access: Access) -> Question | None:
        workspace, path, harmless = self._workspace, Path(access.subject), self.changes_nothing(access)
        if self._touches(self._rules.deny, tool, access):
            raise ToolError("Refused: a deny rule in the user's permissions forbids this, or cannot rule it out.")
        if access.kind in ("read", "write") and workspace.is_hidden(path):
            raise ToolError(f"Refused: {path} may hold credentials.")
        if access.kind == "write" and within(path, *workspace.protected):
            raise ToolError(f"Refused: {path} is one of Pleat's own files. Ask the user to change it.")
        if self.mode == "plan" and not harmless:
            raise ToolError("Refused: plan mode is read only. Use the reading tools, then give the user your plan.")
        free = {
            "read": lambda: workspace.is_inside(path) or within(path, *self._readable),
            "write": lambda: self.mode == "default" and workspace.is_inside(path),
            "run": lambda: harmless or (self.mode == "default" and self._sandbox.complete and not access.unconfined),
            "use": lambda: self.mode == "default" and not tool.startswith("mcp__"),
        }[access.kind]()
        if self._touches(self._rules.ask, tool, access):
            return Question(*self._wording(access))
        if free or self._covers(self._rules.allow + self._remembered, tool, access):
            return None
        return Question(*self._wording(access), self._rules_for(tool, access))

    def _touches(self, rules: tuple[str, ...], tool: str, access: Access) -> bool:
        """For deny and ask: whether any part might be what a rule names."""
        if names_tool(rules, tool):
            return True
        if access.kind != "run":
            return self._names_path(rules, access.kind, access.subject)
        parts = syntax.parse(access.subject).parts
        prefixes = arguments_of(rules, "bash") + (arguments_of(rules, "outside") if access.unconfined else [])
        if any(_might_be(words, prefix) for prefix in prefixes for words in parts):
            return True
        named = [*(("read", word) for words in parts for word in words[1:]), *syntax.parse(access.subject).redirects]
        return any(
            self._names_path(rules, kind, str(self._workspace.resolve(str(access.cwd / name))))
            for kind, name in named
            if arguments_of(rules, kind) and name != UNKNOWN and len(name) < 250
        )

    def _covers(self, rules: tuple[str, ...], tool: str, access: Access) -> bool:
        """For allow: whether every part is certainly what a rule names."""
        if access.kind == "use":
            return names_tool(rules, tool)
        if access.kind != "run":
            inside = self._workspace.is_inside(Path(access.subject))
            return (inside and names_tool(rules, tool)) or self._names_path(rules, access.kind, access.subject, True)
        if names_tool(rules, tool) and not access.unconfined:
            return True
        command = syntax.parse(access.subject)
        prefixes = [_words(prefix) for prefix in arguments_of(rules, "outside" if access.unconfined else "bash")]
        return command.plain and all(
            any(words[: len(prefix)] == prefix for prefix in prefixes) and not _acts(words)
            for words in self._doing(access)
        )

    def _doing(self, access: Access) -> list[Words]:
        """The parts of a command that do more than look. After a `cd`, looking is not vouched for either."""
        parts = syntax.parse(access.subject).parts
        moves = any(words[0] == "cd" for words in parts)
        looking = [w for w in parts if readonly.part_only_looks(w, self._workspace, access.cwd)]
        return [w for w in parts if w not in looking or (moves and w[0] != "cd")] or list(parts)

    def _names_path(self, rules: tuple[str, ...], kind: str, subject: str, strictly: bool = False) -> bool:
        """A relative pattern allows only inside the workspace, but denies anywhere."""
        patterns = [re.sub("^~", lambda _: str(Path.home()), pattern) for pattern in arguments_of(rules, kind)]
        name, inside = self._workspace.name(Path(subject)), self._workspace.is_inside(Path(subject))
        names = [name] if strictly else [name, *map(str, PurePath(name).parents)]
        names += [subject] if strictly else [subject, *map(str, PurePath(subject).parents)]
        usable = [pattern for pattern in patterns if pattern.startswith("/") or inside or not strictly]
        return any(
            matches(each, pattern.rstrip("/"))
            for pattern in usable
            for each in names
            if each.startswith("/") == pattern.startswith("/") or each == name
        )

    def _wording(self, access: Access) -> tuple[str, str, str]:
        if access.kind == "run":
            confined = self._sandbox.kind != "none" and not access.unconfined
            return f"Run this {'in the' if confined else 'with no'} sandbox?", access.subject, "bash"
        if access.kind == "use":
            return f"Call {access.subject}?", access.detail, "json"
        path = Path(access.subject)
        where = "" if within(path, self._workspace.root) else ", outside the workspace"
        return f"{access.kind.title()} {self._workspace.name(path)}{where}?", access.detail, "diff"

    def _rules_for(self, tool: str, access: Access) -> tuple[str, ...]:
        if access.kind == "use":
            return (tool,)
        if access.kind != "run":
            path = Path(access.subject)
            if ".git" in path.parts or re.search(r"[*?\[{]", access.subject):
                return ()
            return (f"{access.kind}({path if path.is_dir() else path.parent}/*)",)
        doing = self._doing(access)
        if not syntax.parse(access.subject).plain or any(words[0] == UNKNOWN or _acts(words) for words in doing):
            return ()
        kind = "outside" if access.unconfined else "bash"
        return tuple(dict.fromkeys(f"{kind}({shlex.join(_prefix(words))})" for words in doing))


def _words(prefix: str) -> Words:
    prefix = re.sub(r"[ :]?\*$", "", prefix)  # other agents write a prefix as `git push:*`
    try:
        return tuple(shlex.split(prefix))
    except ValueError:
        return tuple(prefix.split())


def _acts(words: Words) -> bool:
    """`find` is allowed for finding."""
    return words[0] == "find" and any(word in ("-delete", UNKNOWN) or word.startswith("-fp") for word in words)


def _prefix(words: Words) -> Words:
    """A program with its subcommand, such as `pip install` or `python -m pytest`."""
    length = 3 if words[1:2] in (("-m",), ("run",), ("pip",)) else 2
    named = all(re.fullmatch(r"-m|[a-z][\w:-]*", word) for word in words[1:length])
    return words[:length] if named else words[:1]


def _might_be(words: Words, prefix: str) -> bool:
    """`git push` is also `sudo /usr/bin/git -C x push`, and `git $VERB`."""
    program, *wanted = _words(prefix) or ("",)
    starts = range(len(words)) if PurePath(words[0]).name in _WRAPPERS else range(1)
    for start in starts:
        rest = words[start + 1 :]
        if not program or words[0] == UNKNOWN:
            return True
        named = PurePath(words[start]).name == PurePath(program).name
        if named and (rest[:1] == (UNKNOWN,) or all(word in rest for word in wanted)):
            return True
    return False
