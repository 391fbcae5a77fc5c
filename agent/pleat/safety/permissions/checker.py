"""Whether a tool may do what it is about to: yes, no, or ask."""

import asyncio
import os
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pleat.config.schema import Mode, Permissions
from pleat.safety.permissions import network_rules, readonly, rules
from pleat.safety.permissions.remembered import RememberedRules
from pleat.safety.permissions.rules import Rules
from pleat.transcript.answers import Answer, Asker
from pleat.transcript.events import Call
from pleat.transcript.live import Question
from pleat_tools.bash import Bash
from pleat_tools.sandbox.network import registries
from pleat_tools.sandbox.sandbox import Sandbox
from pleat_tools.shell import syntax
from pleat_tools.shell.jobs import Restrictions, Shell, wait_for_event
from pleat_tools.shell.syntax import UNKNOWN, Words
from pleat_tools.support.text import listed
from pleat_tools.support.values import Access, Refused
from pleat_tools.support.workspace import is_within

_STEERS_TOOLS = re.compile(r"PATH|HOME|GO(PROXY|SUMDB|ENV|ROOT)|PYENV_\w+|(?i:npm_config_registry)")


@dataclass(frozen=True)
class Risk:
    """Why an undo could not take a call back."""

    no_snapshots: str = ""  # the reason, if there are none at all
    destroyed: tuple[str, ...] = ()  # The call is about to destroy these files, which are too large to save.
    exposed: tuple[str, ...] = ()  # Nothing would keep it from overwriting these, which are too large to save.


NO_RISK = Risk()


class PermissionChecker:
    def __init__(self, settings: Permissions, sandbox: Sandbox, ask: Asker, readable: tuple[Path, ...] = ()) -> None:
        """`readable` names folders outside the workspace that may be read with no question."""
        self.mode: Mode = settings.mode
        self.ask = ask
        self._settings = settings
        self.sandbox = sandbox
        self._workspace = sandbox.workspace
        self._readable = readable
        self.remembered = RememberedRules(self._workspace.root)
        self._for_this_session: Rules = ()
        self._host_groups: list[list[str]] | None = None
        self._asking = asyncio.Lock()  # Calls that run side by side ask in turn.

    @property
    def is_asking(self) -> bool:
        return self._asking.locked()

    async def ask_in_turn(self, question: Question) -> Answer:
        """Ask the user a question once any open one has been answered."""
        async with self._asking:
            return await self.ask(question)

    def list_local_ports(self) -> list[int]:
        """Return the ports of the user's machine that the rules let commands reach."""
        return network_rules.list_local_ports(self._allowed, self._settings.deny + self._settings.ask)

    def is_read_only_run(self, access: Access) -> bool:
        """Return whether an access is a command that is to run with everything read-only.

        In plan mode any command may run, if the sandbox can keep it from writing.
        """
        return self.mode == "plan" and access.kind == "run" and not access.unconfined and self.sandbox.kind != "none"

    def would_ask(self, call: Call, access: Access) -> bool:
        return bool(self._build_question(call.name, access, NO_RISK, ""))

    async def check(
        self, call: Call, access: Access, risk: Risk = NO_RISK, hook_says: str = "", hosts: set[str] | None = None
    ) -> bool:
        """Raise Refused unless the access may go ahead. Return whether the user was asked.

        `hosts` are those that the user has allowed for this call. A yes to a registry's hosts adds to them.
        A hook may say "ask", or "allow". That answers like an allow rule, so deny and ask rules still hold.
        """
        self.refuse_if_forbidden(call, access)
        hosts = set() if hosts is None else hosts
        if not self._build_question(call.name, access, risk, hook_says):
            return False
        async with self._asking:
            if access.subject in hosts:
                return False
            # An earlier answer may have settled it.
            question = self._build_question(call.name, access, risk, hook_says)
            if not question:
                return False
            together = []
            if access.kind == "net" and question.rules:
                together = await self._list_related_hosts(call, access)
            if together:
                names = listed([host.removesuffix(":443") for host in (access.subject, *together)])
                more_rules = tuple(map(network_rules.make_rule, together))
                question = replace(question, title=f"Connect to {names}?", rules=question.rules + more_rules)
            answer = await self.ask(replace(question, call_id=call.id))
            if answer.yes:
                hosts.update(together)
        if not answer.yes:
            raise Refused(_explain_refusal(access, risk, question, answer))
        if answer.always:
            self.remembered.add("everywhere" if answer.everywhere else "here", question.rules)
        return True

    async def check_destruction(self, call: Call, command: str, name: str, and_later_files: bool) -> None:
        """Raise Refused unless a running command may destroy a file that there is no room to save."""
        if not self.list_not_allowed_to_write([name]):
            return
        what = f"{name}, or what the command overwrites after it" if and_later_files else name
        warning, rule = _describe_risk(Risk(destroyed=(what,))), f"write({name})"
        question = Question(f"{warning}Let the command change it?", command, "bash", kind="permission", rules=(rule,))
        answer = await self.ask_in_turn(replace(question, call_id=call.id))
        if not answer.yes:
            raise Refused(f"{warning}{answer.note or 'The user said no.'} The rule {rule} would allow it.")
        if answer.always:
            self.remembered.add("everywhere" if answer.everywhere else "here", (rule,))

    async def offer_registries(self) -> None:
        """Ask whether commands may reach the project's package registries.

        This comes before a long job, so that it does not stop for an install. A plain yes lasts for the session.
        """
        if not self.sandbox.guards_network:
            return
        said = await self._ask_the_tools(registries.ASK_THE_PROJECTS_TOOLS)
        found = await asyncio.to_thread(registries.list_project_hosts, self._workspace.root, os.environ, said)
        spoken_of = self._settings.deny + self._settings.ask + self._allowed
        hosts = [host for host in found if not network_rules.names_host(spoken_of, host)]
        if not hosts:
            return
        names = listed([host.removesuffix(":443") for host in hosts])
        offered = tuple(map(network_rules.make_rule, hosts))
        title = f"Let commands reach this project's registries while you are away? {names}"
        answer = await self.ask_in_turn(Question(title, rules=offered, kind="network"))
        if answer.yes:
            self._for_this_session += offered
        if answer.always:
            self.remembered.add("everywhere" if answer.everywhere else "here", offered)

    def refuse_if_forbidden(self, call: Call, access: Access) -> None:
        """Raise Refused for what no answer could allow.

        That is what a deny rule names, credentials, Pleat's own files, a name that leads to a private address, and any
        change in plan mode.
        """
        path = Path(access.subject)
        if self._might_name(self._settings.deny, call.name, access):
            raise Refused("Refused: a deny rule in the user's permissions forbids this, or cannot rule it out.")
        if access.kind in ("read", "write") and self._workspace.is_hidden(path):
            raise Refused(f"Refused: {path} may hold credentials.")
        if access.kind == "write" and self._workspace.holds(self._workspace.protected, path):
            raise Refused(f"Refused: {path} is one of Pleat's own files. Ask the user to change it.")
        if access.kind == "net" and access.detail and not network_rules.names_host(self._allowed, access.subject, True):
            raise Refused(
                f"Refused: {access.detail} leads to the private address {access.subject}. "
                f"Only the user's rule net({access.subject}) would allow that."
            )
        if self.mode == "plan" and not self.changes_nothing(access) and not self.is_read_only_run(access):
            raise Refused("Refused: plan mode is read only. Use the reading tools, then give the user your plan.")

    def changes_nothing(self, access: Access) -> bool:
        """Return whether an access is sure to leave every file as it is."""
        if access.kind == "run":
            return not access.unconfined and readonly.is_read_only(access.subject, self._workspace, access.cwd)
        return access.kind in ("read", "net") or access.harmless

    def list_not_allowed_to_write(self, names: Iterable[str]) -> list[str]:
        """Return those of some paths that no `write` rule of the user's allows."""
        allowed, space = self._allowed, self._workspace
        return [name for name in names if not rules.names_path(allowed, "write", space.root / name, space, True)]

    @property
    def _allowed(self) -> Rules:
        return self._settings.allow + self._for_this_session + self.remembered.all()

    async def _list_related_hosts(self, call: Call, access: Access) -> list[str]:
        """Return the other hosts of the same registry, but for those that a rule already speaks of."""
        if not access.command:
            return []
        if self._host_groups is None:
            said = await self._ask_the_tools(registries.ASK_THE_TOOLS)
            self._host_groups = await asyncio.to_thread(
                registries.list_host_groups, self._workspace.root, os.environ, said
            )
        group = next((hosts for hosts in self._host_groups if access.subject in hosts), [])
        spoken_of = self._settings.deny + self._settings.ask
        others = (host for host in group if host != access.subject and not network_rules.names_host(spoken_of, host))
        return [host for host in others if not self._is_allowed(call.name, replace(access, subject=host))]

    async def _ask_the_tools(self, script: str) -> str:
        """Run a script that asks the package managers for their registries, and return its output.

        The programs on the PATH may be the agent's own, so they are asked in the sandbox, and can change nothing.
        """
        environment = {name: value for name, value in os.environ.items() if _STEERS_TOOLS.fullmatch(name)}
        shell = Shell(self._workspace.root, environment, self.sandbox.enclose)
        shell.restrictions = Restrictions(read_only=self.sandbox.writable)
        job = shell.start(script, confined=True)
        try:
            await wait_for_event(job.returned, 5)
        finally:
            job.stop()
        return job.take_output()

    def _build_question(self, tool: str, access: Access, risk: Risk, hook_says: str) -> Question | None:
        """Return the question that the user must answer before an access, or None if it needs none."""
        title, detail, language = self._word_question(access)
        question = Question(
            _describe_risk(risk) + title, detail, language, kind="network" if access.kind == "net" else "permission"
        )
        if access.kind == "net" and tool == Bash.tool_name:
            hook_says = ""  # The hook spoke of the command, and not of the hosts that it goes on to name.
        if hook_says == "ask" or self._might_name(self._settings.ask, tool, access):
            return question
        if risk.destroyed:
            return replace(question, rules=tuple(f"write({name})" for name in risk.destroyed))
        if hook_says == "allow" and not access.unconfined:
            return None
        if (self._is_free(access) and not risk.no_snapshots) or self._is_allowed(tool, access):
            return None
        return replace(question, rules=self._suggest_rules(tool, access))

    def _is_free(self, access: Access) -> bool:
        """Return whether the mode lets an access go ahead with no rule and no question."""
        path = Path(access.subject)
        if access.kind == "read":
            return self._workspace.is_inside(path) or is_within(path, *self._readable)
        if access.kind == "net" or access.needs_approval:
            return False
        if self.changes_nothing(access) or (self.is_read_only_run(access) and self.sandbox.complete):
            return True
        if self.mode != "default":
            return False
        if access.kind == "write":
            return self._workspace.is_inside(path)
        if access.kind == "run":
            return self.sandbox.complete and not access.unconfined
        return True

    def _might_name(self, listed_rules: Rules, tool: str, access: Access) -> bool:
        """Return whether any part of an access might be what a rule names. That is enough for deny and ask."""
        if rules.names_tool(listed_rules, tool) and not (access.kind == "net" and tool == Bash.tool_name):
            return True
        if access.kind == "net":
            return network_rules.names_host(listed_rules, access.subject)
        if access.kind != "run":
            return rules.names_path(listed_rules, access.kind, Path(access.subject), self._workspace)
        command = syntax.parse(access.subject)
        prefixes = rules.list_arguments(listed_rules, "bash")
        if access.unconfined:
            prefixes += rules.list_arguments(listed_rules, "outside")
        if any(rules.might_be(words, prefix) for prefix in prefixes for words in command.parts):
            return True
        if any(rules.fits_wildcards(access.subject.strip(), prefix) for prefix in prefixes):
            return True
        return self._might_touch_named_path(listed_rules, command, access.cwd)

    def _might_touch_named_path(self, listed_rules: Rules, command: syntax.ParsedCommand, cwd: Path) -> bool:
        """Return whether an argument or a redirection of a command might be a path that a rule names."""
        arguments = {word for words in command.parts for word in words[1:]}
        arguments |= {word.partition(":")[2] for word in arguments} - {""}  # as in `git show HEAD:.env`
        named = [*(("read", word) for word in arguments), *command.redirects]
        places = [cwd]
        for words in command.parts:
            if words[0] == "cd" and UNKNOWN not in words:
                places += [cwd / words[-1], places[-1] / words[-1]]
        for kind, name in named:
            if not rules.list_arguments(listed_rules, kind) or name == UNKNOWN or len(name) >= 250:
                continue
            for place in places:
                path = self._workspace.resolve(str(place / name))
                if rules.names_path(listed_rules, kind, path, self._workspace):
                    return True
        return False

    def _is_allowed(self, tool: str, access: Access) -> bool:
        """Return whether every part of an access is certainly what an allow rule names."""
        by_name = rules.names_tool(self._allowed, tool)
        if access.kind == "use":
            return by_name
        if access.kind == "net":
            any_public_host = ("net(*)",) if by_name and tool != Bash.tool_name else ()
            return network_rules.names_host(self._allowed + any_public_host, access.subject, to_allow=True)
        if access.kind != "run":
            path = Path(access.subject)
            by_path = rules.names_path(self._allowed, access.kind, path, self._workspace, to_allow=True)
            return by_path or (by_name and self._workspace.is_inside(path))
        if by_name and not access.unconfined:
            return True
        if self._takes_variables_outside(access) or not syntax.parse(access.subject).plain:
            return False
        kind = "outside" if access.unconfined else "bash"
        prefixes = [rules.split_prefix(prefix) for prefix in rules.list_arguments(self._allowed, kind)]
        return all(
            any(words[: len(prefix)] == prefix for prefix in prefixes) and not _is_acting_find(words)
            for words in self._list_acting_parts(access)
        )

    def _takes_variables_outside(self, access: Access) -> bool:
        """Return whether a command would carry variables that were set in the sandbox out of it.

        A PATH that was set in the sandbox, with no question, could turn an allowed command into any other.
        """
        return access.unconfined and bool(access.detail) and self.sandbox.kind != "none"

    def _list_acting_parts(self, access: Access) -> list[Words]:
        """Return the parts of a command that do more than look, or all of them if none does.

        In a command with a `cd`, looking is not vouched for either.
        """
        parts = syntax.parse(access.subject).parts
        moves = any(words[0] == "cd" for words in parts)
        looking = [words for words in parts if readonly.is_read_only_part(words, self._workspace, access.cwd)]
        acting = [words for words in parts if words not in looking or (moves and words[0] != "cd")]
        return acting or list(parts)

    def _word_question(self, access: Access) -> tuple[str, str, str]:
        """Return the title of the question about an access, its detail, and the language of that detail."""
        if access.kind == "run":
            confined = self.sandbox.kind != "none" and not access.unconfined
            command = f"{access.detail}\n{access.subject}" if self._takes_variables_outside(access) else access.subject
            why = f"{access.reason}. " if access.reason else ""
            return f"{why}Run this {'in the' if confined else 'with no'} sandbox?", command, "bash"
        if access.kind == "net":
            return f"Connect to {access.subject.removesuffix(':443')}?", access.command, "bash"
        if access.kind == "use":
            return f"Call {access.subject}?", access.detail, "json"
        path = Path(access.subject)
        where = "" if is_within(path, self._workspace.root) else ", outside the workspace"
        return f"{access.kind.title()} {self._workspace.name(path)}{where}?", access.detail, "diff"

    def _suggest_rules(self, tool: str, access: Access) -> Rules:
        """Return the rules that would allow this access from now on, if any safely can."""
        if access.kind == "use":
            return (tool,)
        if access.kind == "net":
            return (network_rules.make_rule(access.subject),)
        if access.kind != "run":
            path = Path(access.subject)
            if ".git" in path.parts or re.search(r"[*?\[{]", access.subject):
                return ()
            return (f"{access.kind}({path if path.is_dir() else path.parent}/*)",)
        acting = self._list_acting_parts(access)
        if self._takes_variables_outside(access) or not syntax.parse(access.subject).plain:
            return ()
        if any(words[0] == UNKNOWN or _is_acting_find(words) for words in acting):
            return ()
        kind = "outside" if access.unconfined else "bash"
        return tuple(dict.fromkeys(f"{kind}({shlex.join(_extract_prefix(words))})" for words in acting))


def _explain_refusal(access: Access, risk: Risk, question: Question, answer: Answer) -> str:
    """Return what the model is told when the user says no."""
    why = f"{access.reason}, so it has to leave the sandbox. " if access.reason else ""
    rule = ""
    if access.kind == "net" and question.rules:
        rule = f" The rule {' with '.join(question.rules)} would allow it."
    return f"Refused. {why}{_describe_risk(risk)}{answer.note or 'The user said no.'}{rule}"


def _describe_risk(risk: Risk) -> str:
    """Return a sentence on what /undo could not take back, with a space after it, or an empty text."""
    if risk.destroyed:
        return f"/undo could not bring back {listed(risk.destroyed)}: the snapshots have no room for that. "
    if risk.exposed:
        return f"If this overwrites {listed(risk.exposed, 3)}, /undo could not bring that back. "
    return f"{risk.no_snapshots} /undo could not take this back. " if risk.no_snapshots else ""


def _is_acting_find(words: Words) -> bool:
    """Return whether a command is a `find` that may delete or write. A rule for `find` allows only finding."""
    return words[0] == "find" and any(word in ("-delete", UNKNOWN) or word.startswith("-fp") for word in words)


def _extract_prefix(words: Words) -> Words:
    """Return a command's program with its subcommand, such as `pip install` or `python -m pytest`."""
    length = 3 if words[1:2] in (("-m",), ("run",), ("pip",)) else 2
    named = all(re.fullmatch(r"-m|[a-z][\w:-]*", word) for word in words[1:length])
    return words[:length] if named else words[:1]
