"""What the agent has done to files and refs during some work."""

import functools
from collections.abc import Iterable

from pleat.goals.losses.lines import Lines, list_lines
from pleat.goals.own_files import Work, trace
from pleat.history.git import Git
from pleat.history.showing import list_ignored_changes, sort_files
from pleat.history.storage.versions import Version
from pleat.history.timeline import Entry, Step
from pleat.transcript.events import Result, User
from pleat.transcript.text import format_event_text
from pleat_tools.sandbox import git_commands


class Record:
    def __init__(self, work: Work) -> None:
        latest, latest_began = work[-1]
        self._timelines = [timeline for timeline, _ in work]
        self.snapshots = latest.snapshots
        self.git = Git(self.snapshots.root)
        entries = (entry for timeline, began in work for entry in timeline.list_entries(began))
        self.entries = dict.fromkeys(entry for entry in entries if entry.actor.is_the_agent)
        self.began = int(min(event.time for timeline, began in work for event in timeline.events if event.id >= began))
        # What the agent wrote in the turns before the goal is not the user's.
        earlier = latest.trace_files(latest.list_entries(-1, latest_began)) if len(work) == 1 else None
        self.files = trace(work, earlier)
        self.sources = sort_files(self.files, self.snapshots).sources
        self.ignored = list_ignored_changes(self.files, self.snapshots)
        self._has_written_an_index = functools.cache(_has_written_an_index)

    def is_by_git(self, step: Step) -> bool:
        """Return whether git may have written a step. In a script, only a write of the index shows that git has run."""
        if not step.entry or step.entry.is_foreseen:
            return False
        command = step.entry.cause.command
        if verbs := git_commands.find_verbs(command):
            return "show" in verbs or git_commands.may_check_out(command)
        return self._has_written_an_index(step.entry)

    def has_shown(self, line: bytes) -> bool:
        """Return whether the model has been shown a line, in a result or in a message."""
        return line.strip().decode(errors="replace") in self._shown

    @functools.cached_property
    def _shown(self) -> str:
        events = (event for timeline in self._timelines for event in timeline.events)
        return "\n".join(format_event_text(event) for event in events if isinstance(event, Result | User))

    def read(self, version: Version) -> bytes:
        return self.snapshots.read(version) if version.is_file and version.coverage == "kept" else b""

    def list_lines_of(self, versions: Iterable[Version]) -> Lines:
        return {line for version in versions for line in list_lines(self.read(version))}

    @functools.cached_property
    def present_lines(self) -> Lines:
        """The lines that the changed files have now."""
        return set().union(*self._present.values())

    @functools.cached_property
    def gained_lines(self) -> Lines:
        """The lines that a changed file has now and lacked at the start. They may have moved from another file."""
        gains = (lines - self.list_lines_of([self.files[name].first]) for name, lines in self._present.items())
        return set().union(*gains)

    @functools.cached_property
    def _present(self) -> dict[str, Lines]:
        versions = self.snapshots.read_present([*self.sources, *self.ignored])
        return {name: self.list_lines_of([version]) for name, version in versions.items()}

    @functools.cached_property
    def stashes(self) -> list[str]:
        return self.git.text("stash", "list", "--format=%H").split()


def _has_written_an_index(entry: Entry) -> bool:
    layout = entry.edits.snapshots.layout
    return any(name.endswith("/index") and layout.find_repository(name) for name in entry.edits.differences)
