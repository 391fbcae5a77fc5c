"""Undo, redo and rewind. Going back appends to the transcript and snapshots what it replaces, so nothing is lost."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath

from pleat.context.journal import Journal
from pleat.errors import PleatError, UsageError
from pleat.history.git import GitError
from pleat.history.git_refs import GitRefs
from pleat.history.recorder import ChangeRecorder, name_job
from pleat.history.reverting import Failures, put_back
from pleat.history.storage.layout import format_name
from pleat.history.storage.snapshots import read_time
from pleat.history.storage.store import SnapshotError
from pleat.history.storage.versions import ABSENT
from pleat.history.timeline import Entry
from pleat.history.undo import files, repositories, worktrees
from pleat.history.undo.preview import Item, Preview
from pleat.transcript.answers import Asker
from pleat.transcript.events import Change, Result, Rewind, User
from pleat.transcript.live import Question
from pleat_tools.shell.jobs import Job
from pleat_tools.support.text import listed, one_line, plural


@dataclass
class Report:
    """What came of taking changes back."""

    change: Change | None = None
    done: list[str] = field(default_factory=list)  # sentences on what went back
    remarks: list[str] = field(default_factory=list)  # sentences on what did not
    left: list[str] = field(default_factory=list)  # the names of what did not
    failure: str = ""

    @property
    def has_changed_files(self) -> bool:
        return bool(self.change and self.change.paths)

    @property
    def has_left_everything(self) -> bool:
        return bool(self.left) and not (self.change and (self.change.paths or self.change.git))

    @property
    def text(self) -> str:
        """All of its sentences, each after a space."""
        return " ".join(["", *self.done, *self.remarks])

    def write_note(self, is_expected: bool) -> str:
        """Return what the model is told, if anything.

        The change `is_expected` if the conversation goes back with the files. Then only what stays behind is news.
        """
        if not is_expected and self.has_changed_files:
            return f"[The user has taken changes back. {' '.join(self.done)}]"
        if is_expected and self.left:
            return f"[After an undo or a redo, these are not as this conversation left them: {listed(self.left, 20)}]"
        return ""


@dataclass
class Undo:
    journal: Journal
    changes: ChangeRecorder
    ask: Asker

    def list_messages(self) -> list[User]:
        """Return the user's messages that no undo has taken back."""
        return [event for event in self.journal.context.branch if isinstance(event, User)]

    def find_message(self, id: int) -> User:
        """Return the user's message with this id, or raise a UsageError."""
        for message in self.list_messages():
            if message.id == id:
                return message
        raise UsageError(f"#{id} is not one of your messages. /rewind lists them.")

    async def undo(self) -> User:
        """Take back the last turn, with the messages that steered it. Returns the message that began it."""
        starts = [message for message in self.list_messages() if not message.steers]
        if not starts:
            raise UsageError("There is no turn to undo.")
        return await self.rewind(starts[-1].id)

    async def rewind(self, id: int, files: bool = True, conversation: bool = True) -> User:
        """Go back to just before one of the user's messages, and return it."""
        context = self.journal.context
        # The files can also go back to before a message that has itself been undone.
        undone = None if conversation else context.events.get(id)
        message = undone if isinstance(undone, User) else self.find_message(id)
        words = f"back to before “{one_line(message.text, 50)}”"
        report = Report()
        if files:
            uncovered = await self._describe_uncovered(id)
            jobs = [job for job in self.changes.running_jobs() if job.started >= message.time]
            report = await self._take_back(lambda entry: entry.id > id, f"Go {words}?", f"/rewind #{id} files", jobs)
            report.remarks += uncovered
        if files and conversation:
            what = "Only the conversation went" if report.has_left_everything else "Went"
        elif files:
            what = "Nothing went" if report.has_left_everything else "The files went"
        else:
            what = "The conversation went"
        text = f"{what} {words}.{report.text} /redo returns."
        if report.has_changed_files:
            text += f" After later messages, /redo #{self.journal.next_id} still brings these files back."
        note = report.write_note(is_expected=conversation)
        rewind = Rewind(text=text, left=context.branch[-1].id, change=report.change, note=note)
        self.journal.record(rewind, message.parent if conversation else None)
        return message

    async def redo(self, id: int | None = None) -> None:
        """Take back an undo. If the conversation has moved on since, only the files return."""
        just_made = self._find_rewind_just_made()
        undone = just_made if just_made and id is None else self._find_rewind_with_files(id)
        with_conversation = undone is just_made
        tries = self._list_tries(undone)
        report = await self._take_back(lambda entry: entry.id in tries, "Redo?", f"/redo #{undone.id}", [])
        what = "Redone" if with_conversation else "The files are back, and the conversation stays"
        if report.has_left_everything:
            what = "Only the conversation is back" if with_conversation else "Nothing is back"
        text = f"{what}.{report.text}"
        if report.has_changed_files:
            text += f" /redo #{self.journal.next_id} reverses this."
        note = report.write_note(is_expected=with_conversation)
        rewind = Rewind(text=text, change=report.change, redoes=undone.id, note=note)
        self.journal.record(rewind, undone.left if with_conversation else None)

    async def _describe_uncovered(self, since: int) -> list[str]:
        """Return sentences on the changes after the event `since` that the user allowed but no snapshot holds."""
        try:
            await asyncio.to_thread(self.changes.snapshots.create_moment)
        except SnapshotError as error:
            return [f"No file was restored. {error}"]
        events = (event for event in self.journal.context.events.values() if event.id > since)
        written = (event.output.file for event in events if isinstance(event, Result) and event.output.diff)
        outside = sorted({file.path for file in written if file and file.path.startswith("/")})
        return [f"Outside the workspace, and so not restored: {listed(outside)}."] if outside else []

    def _find_rewind_just_made(self) -> Rewind | None:
        """Return the last undo, unless a message or a reply has followed it."""
        context = self.journal.context
        for event in reversed(context.branch):
            if isinstance(event, Rewind) and event.left in context.events:
                return event
            if event.type in ("user", "reply"):
                break
        return None

    def _find_rewind_with_files(self, id: int | None) -> Rewind:
        """Return the undo with this id, or else the latest that has not been redone. It must have changed files."""
        rewinds = [event for event in self.journal.context.events.values() if isinstance(event, Rewind)]
        redone = {rewind.redoes for rewind in rewinds}
        for rewind in reversed(rewinds):
            can_be_redone = rewind.left is not None and rewind.id not in redone
            is_wanted = can_be_redone if id is None else rewind.id == id
            if is_wanted and self._list_tries(rewind):
                return rewind
        raise UsageError("There is nothing to redo." if id is None else f"#{id} is not an undo that changed files.")

    def _list_tries(self, rewind: Rewind) -> set[int]:
        """Return the entries' ids for an undo, and for the tries just before it that failed or were killed."""
        since = 0
        for event in self.journal.context.events.values():
            is_finished_undo = isinstance(event, Rewind) and (event.left, event.redoes) != (None, None)
            if event.id < rewind.id and (is_finished_undo or event.type == "reply"):
                since = event.id
        entries = self.changes.timeline.list_entries(since, rewind.id)
        return {entry.id for entry in entries if entry.actor.kind == "undo"}

    async def _take_back(self, is_wanted: Callable[[Entry], bool], title: str, retry: str, jobs: list[Job]) -> Report:
        """Take back the wanted entries' changes, after asking the user if a command made any or one is in doubt.

        `jobs` would go on changing files, and are stopped. `retry` is the command that asks again.
        """
        preview = await self._build_preview(is_wanted, jobs)
        by_a_command = any(is_wanted(entry) and not entry.is_foreseen for entry in self.changes.timeline.entries)
        must_ask = bool(preview.items) and (by_a_command or any(item.doubt for item in preview.items))
        chosen = await self._ask_for_items(title, preview.items) if must_ask else preview.items
        for job in jobs:
            job.stop()
        if must_ask or jobs:  # Files may have changed meanwhile.
            offered = preview.items
            preview = await self._build_preview(is_wanted, jobs)
            chosen = _carry_choice_over(offered, chosen, preview.items)

        report = Report()
        if chosen or preview.folders or preview.caches:
            report = await self._apply(preview, chosen)
        if preview.items and not report.done:
            report.done = ["No file changed."]
        left = [item for item in preview.items if item not in chosen]
        _add_remarks(report, preview, left, retry)
        if jobs:
            report.remarks.append(f"Stopped {listed([one_line(job.command, 40) for job in jobs])}.")
        if report.failure:
            # The conversation stays where it is, so that the same command can be tried again.
            text = f"Only a part went back.{report.text}" if report.has_changed_files else "Nothing went back."
            self.journal.record(Rewind(text=text, change=report.change, note=report.write_note(is_expected=False)))
            raise PleatError(f"{report.failure} Fix that, and try again.")
        return report

    async def _build_preview(self, is_wanted: Callable[[Entry], bool], jobs: list[Job]) -> Preview:
        """Return what taking back the wanted entries would do, once `jobs` have been stopped."""
        await self.changes.record_pending()
        preview, timeline = Preview(), self.changes.timeline
        staying = [job for job in self.changes.running_jobs() if job not in jobs]

        def fill(entries: list[Entry]) -> None:
            repositories.add_to_preview(preview, entries, timeline)
            files.add_to_preview(
                preview, timeline.trace_files(entries), timeline.snapshots, {job.process_group for job in jobs}
            )
            worktrees.add_to_preview(preview, entries[0], timeline)
            _doubt_what_jobs_still_write(preview, entries, staying)
            preview.began = read_time(entries[0].change.before) / 1e6
            preview.deselect_dependents()

        if entries := list(filter(is_wanted, timeline.entries)):
            await asyncio.to_thread(fill, entries)
        return preview

    async def _ask_for_items(self, title: str, items: list[Item]) -> list[Item]:
        """Ask the user which items to take back, and return those. Items in doubt start unticked."""
        ticked = tuple(n for n, item in enumerate(items) if not item.doubt)
        doubtful = "\n".join(item.name for item in items if item.doubt)
        answer = await self.ask(
            Question(title, doubtful, kind="undo", options=tuple(item.as_offered for item in items), ticked=ticked)
        )
        if answer.cancels:
            raise UsageError("Cancelled. Nothing was taken back.")
        if answer.ticked is not None:
            return [items[n] for n in answer.ticked]
        return items if answer.yes else [items[n] for n in ticked]

    async def _apply(self, preview: Preview, items: list[Item]) -> Report:
        """Take back the chosen `items`, and with them the preview's folders and caches."""
        layout = self.changes.snapshots.layout
        left_in = _list_folders_of([item for item in preview.items if item not in items]) - _list_folders_of(items)
        folders = ({name: version} for name, version in preview.folders.items() if name not in left_in)
        groups = [*folders, *preview.caches, *(item.files for item in items)]

        def move_refs(failures: Failures) -> None:
            """Move the refs of each item whose files went back, and add to `failures` those that git refuses."""
            for item in items:
                if not failures.keys().isdisjoint(item.files):
                    continue
                try:
                    for move in item.refs:
                        GitRefs(layout.path(move.git_folder)).move(move.name, move.old, move.new)
                except GitError as error:
                    failures[item.name] = str(error)

        git_folders = {item.git_folder for item in items if item.git_folder}
        replaced = {item.git_folder for item in items if item.is_whole_repository}
        failures, change = await put_back(self.changes, groups, preview.began, git_folders, replaced, move_refs)
        succeeded = [item for item in items if failures.keys().isdisjoint({item.name, *item.files})]
        reasons = listed([f"{name} ({why})" for name, why in failures.items()])
        failure = f"Could not restore {reasons}." if reasons else ""
        return Report(change, _describe_done(succeeded, change), failure=failure)


def _doubt_what_jobs_still_write(preview: Preview, entries: list[Entry], jobs: list[Job]) -> None:
    """Put in doubt the files that these jobs have written. The undo leaves those jobs running."""
    titles = {name_job(job.command) for job in jobs}
    written = {write.name for entry in entries if entry.actor.title in titles for write in entry.list_file_writes()}
    for item in preview.items:
        if not item.doubt and not written.isdisjoint(item.files):
            item.doubt = "in use"


def _carry_choice_over(offered: list[Item], chosen: list[Item], fresh: list[Item]) -> list[Item]:
    """Return the items of a fresh preview, without those that the user declined or whose doubt is new to them."""
    accepted_doubts = {item.name: item.doubt for item in chosen}
    declined = {item.name for item in offered} - accepted_doubts.keys()
    not_declined = [item for item in fresh if item.name not in declined]
    return [item for item in not_declined if not item.doubt or accepted_doubts.get(item.name)]


def _list_folders_of(items: list[Item]) -> set[str]:
    """Return every folder that holds a file of these items, at any depth."""
    parents = {name.rpartition("/")[0] for item in items for name in item.files}
    return {str(folder) for parent in parents for folder in (PurePath(parent), *PurePath(parent).parents)}


def _describe_done(items: list[Item], change: Change) -> list[str]:
    """Return sentences on what went back. An item that stands for many files is named by its folder."""
    changed = set(change.paths)
    removed: list[str] = []
    restored: list[str] = []
    for item in items:
        if item.git_folder:
            continue
        for name, version in item.files.items():
            if format_name(name) in changed:
                names = removed if version == ABSENT else restored
                names.append(item.folder or format_name(name))
    sentences = []
    for verb, names in (("Restored", restored), ("Removed", removed)):
        if names:
            sentences.append(f"{verb} {plural(len(names), 'file')}: {listed(list(dict.fromkeys(names)))}.")
    return sentences + [item.as_done for item in items if item.git_folder]


def _add_remarks(report: Report, preview: Preview, left: list[Item], retry: str) -> None:
    """Add to a report what did not go back, and why."""
    restored = [item.name for item in preview.items if item not in left]
    reasons = {
        "Left alone": [f"{item.name} ({item.doubt})" for item in left if item.doubt],
        "Left out": [item.name for item in left if not item.doubt],
        "Taken back only as far as your own edit": [name for name in restored if name in preview.with_users_edits],
        "Could not restore, because they were too large for the snapshots": sorted(preview.not_kept),
        "Could not restore, because `git gc` has since removed it": sorted(preview.pruned),
        "Not covered, because an install or a build can make them again": sorted(preview.regenerable),
        "Left alone, because they belong to another worktree": sorted(preview.in_other_worktrees),
    }
    report.remarks += [f"{reason}: {listed(names)}." for reason, names in reasons.items() if names]
    if left:
        report.remarks.append(f"{retry} lists those items again.")
    report.left = [name for names in reasons.values() for name in names]
