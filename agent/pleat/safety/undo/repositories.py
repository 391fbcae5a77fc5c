"""Working out how to take back changes to git, as git: by moving refs and putting the index back.

Objects, reflogs and other worktrees are never rolled back. Only a repository that was made, deleted or replaced
goes back as a folder of files.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, partial

from pleat.safety.changes.git_changes import INDEX, is_object, is_under_way, stages_differ
from pleat.safety.git_refs import HEAD, GitRefs, Refs, branch_of, stash_id
from pleat.safety.snapshots.layout import git_folder_of_refs, refs_name
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import ABSENT, Differences, Version
from pleat.safety.undo.preview import CHANGED_SINCE, History, Item, Preview, RefMove
from pleat.transcript.events import Change, GitChange
from pleat_tools.support.text import listed, one_line, plural

_Step = tuple[Change, GitChange]


def add_to(preview: Preview, changes: list[Change], snapshots: Snapshots) -> None:
    layout = snapshots.layout
    steps: dict[str, list[_Step]] = defaultdict(list)
    for change in changes:
        # Version 0.2 listed a repository, and did not record what had happened in it.
        unrecorded = [] if change.git else [path for path in change.paths if layout.repository_of(path) == path]
        for each in (*change.git, *(GitChange(folder=path, whole=True) for path in unrecorded)):
            steps[each.folder].append((change, each))
    now = snapshots.take(above=any(map(layout.is_above, steps))) if steps else ""
    wholes: tuple[str, ...] = ()
    for folder in sorted(steps):
        repository = _Repository(folder, steps[folder], snapshots, now)
        if folder.startswith(wholes):
            continue
        if any(each.whole for _, each in steps[folder]):
            wholes += (layout.whole_of(folder),)
            preview.items += repository.as_a_folder()
        else:
            preview.items += repository.as_refs(preview.in_other_worktrees)


@dataclass
class _Repository:
    folder: str
    steps: list[_Step]
    snapshots: Snapshots
    now: str

    def as_a_folder(self) -> list[Item]:
        whole = self.snapshots.layout.whole_of(self.folder)
        start, end = self.steps[0][0].before, self.steps[-1][0].after
        history = self._file_history(refs_name(self.folder), self.steps)
        is_undone_already = history.first == history.last and not self._folder_targets(whole, start, end)
        if is_undone_already or not (targets := self._folder_targets(whole, start, self.now)):
            return []
        present = self._version(self.now, refs_name(self.folder))
        doubt = history.doubt(present) if present != ABSENT else ""
        verb = "remove" if targets.get(f"{whole}HEAD") == ABSENT else "restore"
        return [Item(whole, [(verb, "the whole repository")], doubt, targets, git_folder=self.folder)]

    def as_refs(self, in_other_worktrees: set[str]) -> list[Item]:
        """One item for what is checked out, and one for each other ref."""
        if not self._present:
            return []
        histories = self._ref_histories()
        elsewhere = self._git.checked_out() - {branch_of(self._present)}
        in_other_worktrees |= {_short(name) for name in elsewhere & histories.keys()}
        histories = {name: history for name, history in histories.items() if name not in elsewhere}

        items = []
        start = next((change for change, each in self.steps if self._changes_checkout(change, each)), None)
        if start:
            old = self._refs(start.before)
            names = {HEAD, branch_of(old), *histories.keys() & {branch_of(self._present)}}
            together = {name: histories.pop(name) for name in names & histories.keys()}
            if branch_of(old) in elsewhere:
                in_other_worktrees.add(_short(branch_of(old)))
            else:
                items += self._checkout(start.before, {name: old.get(name, "") for name in names}, together)
        for name, history in histories.items():
            if (move := self._move(name, history.first)).old != move.new:
                items.append(self._item(_short(name), [move], history.doubt(move.old), {}))
        return items

    def _checkout(self, start: str, targets: Refs, histories: dict[str, History[str]]) -> list[Item]:
        """HEAD, its branch and the index go together. One without the others would show as changes to commit."""
        targets |= {name: history.first for name, history in histories.items()}
        index_steps = [step for step in self.steps if INDEX in step[1].moved]
        files, doubt = {}, ""
        if index_steps:
            differ = partial(stages_differ, snapshots=self.snapshots)
            index, present = (
                self._file_history(self.folder + INDEX, index_steps),
                self._version(self.now, self.folder + INDEX),
            )
            since = self.snapshots.differences(start, self.now)
            files = {name: old for name, (old, _) in since.items() if is_under_way(name, self.folder)}
            if differ(index.first, index.last) and differ(index.first, present) and index.first.coverage == "kept":
                files[self.folder + INDEX] = index.first
                doubt = index.doubt(present, differ)
        moves = [move for name, target in targets.items() if (move := self._move(name, target)).old != move.new]
        if not files and not any(move.name in histories for move in moves):
            return []
        doubts = (histories[move.name].doubt(move.old) if move.name in histories else CHANGED_SINCE for move in moves)
        return [self._item(_short(branch_of(self._present)), moves, doubt or next(filter(None, doubts), ""), files)]

    def _changes_checkout(self, change: Change, git_change: GitChange) -> bool:
        checked_out = {HEAD, INDEX, branch_of(self._refs(change.before)), branch_of(self._present)}
        return not checked_out.isdisjoint(git_change.moved)

    def _ref_histories(self) -> dict[str, History[str]]:
        found: dict[str, History[str]] = defaultdict(History)
        for change, each in self.steps:
            old, new = self._refs(change.before), self._refs(change.after)
            for name in (name for name in each.moved if name != INDEX):
                found[name].add(old.get(name, ""), new.get(name, ""), is_certain=name not in each.doubtful)
        return {name: history for name, history in found.items() if history.first != history.last}

    def _file_history(self, name: str, steps: list[_Step]) -> History[Version]:
        history: History[Version] = History()
        for change, each in steps:
            history.add(self._version(change.before, name), self._version(change.after, name), not each.doubtful)
        return history

    def _item(self, name: str, moves: list[RefMove], doubt: str, files: dict[str, Version]) -> Item:
        layout = self.snapshots.layout
        # Deletions come first, as a branch `a` is in the way of `a/b`. HEAD comes last.
        moves = sorted(moves, key=lambda move: (move.name == HEAD, bool(move.new)))
        actions = [*map(self._described, reversed(moves))]
        if any(is_under_way(path, self.folder) and old != ABSENT for path, old in files.items()):
            actions.append(("restore", "the merge or the rebase that was under way"))
        name = f"{name} in {layout.whole_of(self.folder)}"
        item = Item(
            name,
            actions or [("restore", "what was staged")],
            doubt,
            self._lost_objects | files,
            refs=moves,
            git_folder=self.folder,
        )
        for move in (move for move in moves if move.old and not move.old.startswith("refs/")):
            tip, ends = stash_id(move.name) or move.old, self._ends(move.name, move.new)
            paths = (layout.path(self._work_tree + path) for path in self._git.files_of(tip, ends))
            item.committed |= set(filter(None, map(layout.name, paths)))
            if self._git.commits(tip, ends) != self._git.commits(tip, ends, "--not", "--remotes"):
                item.doubt = item.doubt or "already pushed"
        return item

    def _described(self, move: RefMove) -> tuple[str, str]:
        name, target = _short(move.name), _short(move.new) if move.new.startswith("refs/") else move.new[:7]
        if stash_id(move.name):
            return "restore" if move.new else "remove", f"the stash “{one_line(move.new or move.old, 50)}”"
        if "refs/" in move.old + move.new:
            return "change", f"to {target}"
        verb, words = (
            ("move", f"{name} to {target}") if move.old and move.new else ("create" if move.new else "delete", name)
        )
        for how, one, other in (("without", move.old, move.new), ("with", move.new, move.old)):
            if one and (commits := self._git.commits(one, self._ends(move.name, other))):
                named = listed([f"“{one_line(each, 45)}”" for each in commits], 3)
                words += f", {how} {plural(len(commits), 'commit')}: {named}"
        return verb, words

    def _ends(self, name: str, other_value: str) -> set[str]:
        """Where the commits of a ref's move end: at its other value, or else at the refs that were there before."""
        if other_value and not other_value.startswith("refs/"):
            return {other_value}
        before = self._refs(self.steps[0][0].before).items()
        return {value for ref, value in before if ref != name and not stash_id(ref) and not value.startswith("refs/")}

    @property
    def _work_tree(self) -> str:
        layout = self.snapshots.layout
        is_outer = layout.repository_of(self.folder) == layout.outer_repository
        return layout.top if is_outer else self.folder.replace(".git/modules/", "").removesuffix(".git/")

    def _folder_targets(self, whole: str, start: str, end: str) -> dict[str, Version]:
        differences: Differences = self.snapshots.differences(start, end)
        goes = differences.get(f"{whole}HEAD", (None,))[0] == ABSENT
        targets = {}
        for name, (old, _) in differences.items():
            is_stale_lock = name.endswith(".lock") and old != ABSENT  # It would stop git.
            is_new_object = old == ABSENT and "/objects/" in name and not goes  # A later commit may need it.
            is_wanted = f"{name}/".startswith(whole) and not git_folder_of_refs(name)
            if is_wanted and not is_stale_lock and not is_new_object and self.snapshots.can_restore(name, old):
                targets[name] = old
        return targets

    def _move(self, name: str, target: str) -> RefMove:
        return RefMove(self.folder, name, self._present.get(name, ""), target)

    def _refs(self, snapshot: str) -> Refs:
        return self.snapshots.refs(snapshot, self.folder) or {}

    def _version(self, snapshot: str, name: str) -> Version:
        return self.snapshots.versions(snapshot, [name])[name]

    @cached_property
    def _present(self) -> Refs:
        return self._refs(self.now)

    @cached_property
    def _git(self) -> GitRefs:
        return GitRefs(self.snapshots.layout.path(self.folder))

    @cached_property
    def _lost_objects(self) -> dict[str, Version]:
        """`git gc` may have dropped what a ref is to point at again."""
        whole = self.snapshots.layout.whole_of(self.folder)
        differences = self.snapshots.differences(self.steps[0][0].before, self.now)
        gone = {name: old for name, (old, new) in differences.items() if new == ABSENT and name.startswith(whole)}
        return {name: old for name, old in gone.items() if is_object(name) and self.snapshots.can_restore(name, old)}


def _short(ref: str) -> str:
    if id := stash_id(ref):
        return f"stash {id[:7]}"
    return ref.replace("refs/heads/", "branch ", 1).replace("refs/tags/", "tag ", 1)
