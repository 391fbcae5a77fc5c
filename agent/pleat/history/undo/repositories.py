"""Working out how to take back changes to git, as git: by moving refs and putting the index back.

Objects, reflogs and other worktrees are never rolled back. Only a repository that was made, deleted or replaced
goes back as a folder of files.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pleat.history.caching import cached_property
from pleat.history.git import Git, list_staged
from pleat.history.git_refs import HEAD, GitRefs, Refs, get_current_ref, parse_stash_id
from pleat.history.repositories.comparison import INDEX, is_object, is_under_way, stages_differ
from pleat.history.storage.layout import build_refs_name, parse_refs_name
from pleat.history.storage.snapshots import Snapshots, read_time
from pleat.history.storage.versions import ABSENT, Differences, Version
from pleat.history.timeline import Entry, Timeline
from pleat.history.undo.preview import CHANGED_SINCE, GitHistory, Item, Preview, RefMove
from pleat.transcript.events import GitChange
from pleat_tools.support.text import listed, one_line, plural

_Step = tuple[Entry, GitChange]


def add_to_preview(preview: Preview, entries: list[Entry], timeline: Timeline) -> None:
    """Add to a preview the items that take back what some entries did to each git repository."""
    layout = timeline.snapshots.layout
    steps: dict[str, list[_Step]] = defaultdict(list)
    for entry in entries:
        for git_change in entry.change.git:
            steps[git_change.folder].append((entry, git_change))
        if not entry.change.git:
            # Version 0.2 listed a repository, and did not record what had happened in it.
            for path in entry.change.paths:
                if layout.find_repository(path) == path:
                    steps[path].append((entry, GitChange(folder=path, whole=True)))
    restored_whole: tuple[str, ...] = ()
    for folder in sorted(steps):
        if folder.startswith(restored_whole):
            continue
        repository = _Repository(folder, steps[folder], timeline, preview)
        if any(git_change.whole for _, git_change in steps[folder]):
            restored_whole += (layout.find_whole_folder(folder),)
            preview.items += repository.plan_as_folder(entries)
        else:
            preview.items += repository.plan_as_refs(entries)


@dataclass
class _Repository:
    """One git folder, and the changes to it that are to go back."""

    folder: str
    steps: list[_Step]
    timeline: Timeline
    preview: Preview  # It is told of what cannot go back.

    @property
    def snapshots(self) -> Snapshots:
        return self.timeline.snapshots

    def plan_as_folder(self, entries: list[Entry]) -> list[Item]:
        """Return the item for a repository that was made, deleted or replaced."""
        whole, refs = self.snapshots.layout.find_whole_folder(self.folder), build_refs_name(self.folder)
        history = self._trace_file(refs, self.steps)
        changed = _merge_differences(entries, lambda name: f"{name}/".startswith(whole) and not parse_refs_name(name))
        changed = {name: (old, new) for name, (old, new) in changed.items() if not old.matches(new)}
        head = f"{whole}HEAD"
        goes = head in changed and changed[head][0] == ABSENT  # The repository was new.
        targets = {}
        for name, (old, _) in changed.items():
            is_stale_lock = name.endswith(".lock") and old != ABSENT  # It would stop git.
            is_new_object = old == ABSENT and "/objects/" in name and not goes  # A later commit may need it.
            if not is_stale_lock and not is_new_object and self.snapshots.can_restore(name, old):
                targets[name] = old
        if goes:
            targets |= dict.fromkeys(self._list_under(whole), ABSENT)  # The user's git may have added to it.
        present = self.snapshots.read_present([refs, *targets])
        targets = {name: old for name, old in targets.items() if not old.matches(present[name])}
        if not targets:
            return []
        doubt = history.find_doubt(present[refs]) if present[refs] != ABSENT else ""
        verb = "remove" if goes else "restore"
        return [
            Item(
                whole,
                [(verb, "the whole repository")],
                doubt,
                targets,
                git_folder=self.folder,
                is_whole_repository=True,
            )
        ]

    def plan_as_refs(self, entries: list[Entry]) -> list[Item]:
        """Return one item for what is checked out, and one for each other ref.

        Branches that another worktree depends on are left alone.
        """
        if not self._present:
            return []
        histories = self._trace_refs()
        elsewhere = self._git.list_checked_out()
        elsewhere.pop(get_current_ref(self._present), None)
        for name in elsewhere.keys() & histories.keys():
            if _has_followed(elsewhere[name], histories[name].first):
                self.preview.in_other_worktrees.add(_shorten_ref(name))
                del histories[name]

        items = []
        start = next((entry for entry, each in self.steps if self._has_changed_checkout(entry, each)), None)
        if start:
            old = self._read_refs_before(start)
            names = {HEAD, get_current_ref(old), *histories.keys() & {get_current_ref(self._present)}}
            together = {name: histories.pop(name) for name in names & histories.keys()}
            if get_current_ref(old) in elsewhere:
                self.preview.in_other_worktrees.add(_shorten_ref(get_current_ref(old)))
            else:
                since = entries[entries.index(start) :]
                items += self._plan_checkout(since, {name: old.get(name, "") for name in names}, together)
        for name, history in histories.items():
            move = self._plan_move(name, history.first)
            if move.old != move.new:
                items.append(self._build_item(_shorten_ref(name), [move], history.find_doubt(move.old), {}))
        for item in items:
            item.files |= self._lost_objects
        return items

    def _plan_checkout(self, since: list[Entry], targets: Refs, histories: dict[str, GitHistory[str]]) -> list[Item]:
        """Return the one item that puts back HEAD, its branch and the index, or none if they are as they were.

        They go together, as one without the others would show as changes to commit.
        """
        targets |= {name: history.first for name, history in histories.items()}
        files, doubt = self._plan_index(since)
        moves = [self._plan_move(name, target) for name, target in targets.items()]
        moves = [move for move in moves if move.old != move.new]
        if not files and not any(move.name in histories for move in moves):
            return []
        for move in moves:
            if doubt:
                break
            doubt = histories[move.name].find_doubt(move.old) if move.name in histories else CHANGED_SINCE
        branches = [move.name for move in moves if move.name != HEAD] or [get_current_ref(self._present)]
        parts = [*map(_shorten_ref, sorted(branches))] if moves else []
        if files:
            parts.append("what is staged")
        return [self._build_item(" and ".join(parts), moves, doubt, files)]

    def _plan_index(self, since: list[Entry]) -> tuple[dict[str, Version], str]:
        """Return what the index and the files of an unfinished merge are to become, and any doubt about that."""
        index_steps = [(entry, git_change) for entry, git_change in self.steps if INDEX in git_change.moved]
        if not index_steps:
            return {}, ""
        name = self.folder + INDEX
        differ = partial(stages_differ, folder=self.folder, snapshots=self.snapshots)
        index = self._trace_file(name, index_steps)
        present = self.snapshots.read_present([name])[name]
        files = self._find_under_way(since)
        if differ(index.first, index.last) and differ(index.first, present) and index.first.coverage == "kept":
            if self._lacks_blobs(index.first):  # With that index, no commit could be made.
                self.preview.pruned.add("what was staged")
                return files, ""
            files[name] = index.first
            return files, index.find_doubt(present, differ)
        return files, ""

    def _find_under_way(self, entries: list[Entry]) -> dict[str, Version]:
        """Return what the files of a merge or a rebase that has stopped half way are to become."""
        changed = _merge_differences(entries, lambda name: is_under_way(name, self.folder))
        targets = {name: old for name, (old, _) in changed.items()}
        for name in [name for name, old in targets.items() if old == ABSENT]:
            targets |= dict.fromkeys(self._list_under(f"{name}/"), ABSENT)  # The user may have gone on with it.
        present = self.snapshots.read_present(targets)
        return {name: old for name, old in targets.items() if not old.matches(present[name])}

    def _has_changed_checkout(self, entry: Entry, git_change: GitChange) -> bool:
        """Return whether a change moved HEAD, the index, or the branch that was or is checked out."""
        checked_out = {HEAD, INDEX, get_current_ref(self._read_refs_before(entry)), get_current_ref(self._present)}
        return not checked_out.isdisjoint(git_change.moved)

    def _trace_refs(self) -> dict[str, GitHistory[str]]:
        """Return the history of each ref that the steps have left at another value than they found."""
        found: dict[str, GitHistory[str]] = defaultdict(GitHistory)
        for entry, git_change in self.steps:
            old, new = (refs or {} for refs in entry.edits.read_refs(self.folder))
            for name in git_change.moved:
                if name != INDEX:
                    found[name].add(old.get(name, ""), new.get(name, ""), is_certain=name not in git_change.doubtful)
        return {name: history for name, history in found.items() if history.first != history.last}

    def _trace_file(self, name: str, steps: list[_Step]) -> GitHistory[Version]:
        """Return the versions that some steps took one of git's files through, or else only its present one."""
        history: GitHistory[Version] = GitHistory()
        for entry, each in steps:
            old, new = entry.edits.read_before(name), entry.edits.read_after(name)
            if old and new:
                history.add(old, new, not each.doubtful)
        if not history.steps:
            present = self.snapshots.read_present([name])[name]
            history.add(present, present, True)
        return history

    def _build_item(self, name: str, moves: list[RefMove], doubt: str, files: dict[str, Version]) -> Item:
        """Return the item that moves some refs and restores some files. It is in doubt if it drops a pushed commit."""
        layout = self.snapshots.layout
        # Deletions come first, as a branch `a` is in the way of `a/b`. HEAD comes last.
        moves = sorted(moves, key=lambda move: (move.name == HEAD, bool(move.new)))
        actions = [self._describe_move(move) for move in reversed(moves)]
        if any(is_under_way(path, self.folder) and old != ABSENT for path, old in files.items()):
            actions.append(("restore", "the merge or the rebase that was under way"))
        if self.folder != ".git/":
            name += f" in {layout.find_whole_folder(self.folder)}"
        item = Item(name, actions or [("restore", "what was staged")], doubt, files, refs=moves, git_folder=self.folder)
        began = read_time(self.steps[0][0].change.before) // 1_000_000
        # Unless somebody has pushed since, an older commit that a remote has came from there, as by a pull.
        since = "--max-age=0" if self._git.has_pushed_since(began) else f"--max-age={began}"
        for move in moves:
            if not move.old or move.old.startswith("refs/"):
                continue  # It is at no commit.
            tip = parse_stash_id(move.name) or move.old
            ends = self._find_range_ends(move.name, move.new)
            for path in self._git.list_changed_files(tip, ends):
                if committed := layout.name(layout.path(layout.find_work_tree(self.folder) + path)):
                    item.committed.add(committed)
            made = self._git.list_commits(tip, ends, since)
            if made != self._git.list_commits(tip, ends, since, "--not", "--remotes"):
                item.doubt = item.doubt or "already pushed"
        return item

    def _describe_move(self, move: RefMove) -> tuple[str, str]:
        """Return a move as a verb and the rest, such as ("move", "branch main to 1a2b3c4, without 1 commit: …")."""
        if parse_stash_id(move.name):
            verb = "restore" if move.new else "remove"
            return verb, f"the stash “{one_line(move.new or move.old, 50)}”"
        name = _shorten_ref(move.name)
        target = _shorten_ref(move.new) if move.new.startswith("refs/") else move.new[:7]
        if "refs/" in move.old + move.new:
            return "change", f"to {target}"
        if move.old and move.new:
            verb, words = "move", f"{name} to {target}"
        elif move.new:
            verb, words = "create", name
        else:
            verb, words = "delete", name
        for how, one, other in (("without", move.old, move.new), ("with", move.new, move.old)):
            if one and (commits := self._git.list_commits(one, self._find_range_ends(move.name, other))):
                named = listed([f"“{one_line(each, 45)}”" for each in commits], 3)
                words += f", {how} {plural(len(commits), 'commit')}: {named}"
        return verb, words

    def _find_range_ends(self, name: str, other_value: str) -> set[str]:
        """Return where the commits of a ref's move end: at its other value, or else at the refs that were there."""
        if other_value and not other_value.startswith("refs/"):
            return {other_value}
        first_entry, _ = self.steps[0]
        before = self._read_refs_before(first_entry).items()
        return {
            value for ref, value in before if ref != name and not parse_stash_id(ref) and not value.startswith("refs/")
        }

    def _list_under(self, folder: str) -> list[str]:
        """Return the names of all the files and folders that are now in a folder, at any depth."""
        top = self.snapshots.layout.locate(folder)
        found = []
        for parent, folders, files in os.walk(top):
            for name in (*folders, *files):
                found.append(folder + f"{parent}/{name}".removeprefix(f"{top}/"))
        return found

    def _plan_move(self, name: str, target: str) -> RefMove:
        """Return the move of a ref from its present value to `target`."""
        return RefMove(self.folder, name, self._present.get(name, ""), target)

    def _read_refs_before(self, entry: Entry) -> Refs:
        return entry.edits.read_refs(self.folder)[0] or {}

    @cached_property
    def _present(self) -> Refs:
        return self._git.read() or {}

    @cached_property
    def _git(self) -> GitRefs:
        return GitRefs(self.snapshots.layout.path(self.folder))

    @cached_property
    def _lost_objects(self) -> dict[str, Version]:
        """The deleted objects that can be restored. Any later `git gc` may have dropped what a ref is to point at."""
        layout = self.snapshots.layout
        whole = layout.find_whole_folder(self.folder)
        gone: dict[str, Version] = {}
        for differences in self.timeline.list_differences_since(self.steps[0][0]):
            changed = ((name, old) for name, (old, _) in differences.items() if old != ABSENT)
            gone |= {name: old for name, old in changed if name.startswith(whole) and is_object(name)}
        return {
            name: old
            for name, old in gone.items()
            if not layout.path(name).exists() and self.snapshots.can_restore(name, old)
        }

    def _lacks_blobs(self, index: Version) -> bool:
        """Return whether an index names content that git no longer has, as after the user's own `git gc`."""
        staged = list_staged(self.snapshots.read(index), self.snapshots.layout.path(self.folder)) or b""
        ids = {id.decode() for id in re.findall(rb"(?:^|\0)[^S] 1[02]0\d+ (\w+) ", staged)}
        missing = {id for id in self._git.list_missing(ids) if not self._will_restore(id)}
        for name, version in self._lost_objects.items() if missing else ():
            if name.endswith(".idx"):
                missing -= self._git.list_packed(self.snapshots.read(version))
        return bool(missing)

    def _will_restore(self, id: str) -> bool:
        whole = self.snapshots.layout.find_whole_folder(self.folder)
        return f"{whole}objects/{id[:2]}/{id[2:]}" in self._lost_objects


def _merge_differences(entries: list[Entry], is_wanted: Callable[[str], bool]) -> Differences:
    """Return the first version and the last of each wanted path that some entries have changed."""
    found: Differences = {}
    for entry in entries:
        for name, (old, new) in entry.edits.differences.items():
            if is_wanted(name):
                found[name] = (found[name][0] if name in found else old, new)
    return found


def _has_followed(worktree: Path, old_commit: str) -> bool:
    """Return whether another worktree's files have moved with its branch, as they do not after `git update-ref`."""
    git = Git(worktree)
    if not old_commit:
        return True
    return not git.succeeds("diff", "--cached", "--quiet", old_commit, "--")


def _shorten_ref(ref: str) -> str:
    """Return a ref's name for people, such as "branch main", "tag v1" or "stash 1a2b3c4"."""
    if id := parse_stash_id(ref):
        return f"stash {id[:7]}"
    return ref.replace("refs/heads/", "branch ", 1).replace("refs/tags/", "tag ", 1)
