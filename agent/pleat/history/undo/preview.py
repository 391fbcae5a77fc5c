"""What an undo would do, as a list from which the user can leave any item out."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pleat.history.git_refs import parse_stash_id
from pleat.history.storage.versions import ABSENT, Version

T = TypeVar("T")
CHANGED_SINCE = "changed since"
MAYBE_YOURS = "may be yours"


@dataclass
class GitHistory(Generic[T]):
    """The values that some changes took a ref or an index through."""

    steps: list[tuple[T, T]] = field(default_factory=list)
    certain: set[tuple[T, T]] = field(default_factory=set)  # the steps that are known to be the agent's

    @property
    def first(self) -> T:
        return self.steps[0][0]

    @property
    def last(self) -> T:
        return self.steps[-1][1]

    def add(self, old: T, new: T, is_certain: bool) -> None:
        if self.steps[-1:] != [(old, new)]:  # Calls that run side by side see the same step.
            self.steps.append((old, new))
        if is_certain:
            self.certain.add((old, new))

    def find_doubt(self, now: T, differ: Callable[[T, T], bool] = operator.ne) -> str:
        """Return why the ref or the index may hold somebody else's work, or an empty text.

        It may if a step did not begin where the one before it ended, or is not known to be the agent's.
        """
        later = [old for old, _ in self.steps[1:]] + [now]
        if any(differ(new, following) for (_, new), following in zip(self.steps, later, strict=True)):
            return CHANGED_SINCE
        if any(differ(*step) for step in self.steps if step not in self.certain):
            return MAYBE_YOURS
        return ""


@dataclass(frozen=True)
class RefMove:
    git_folder: str
    name: str
    old: str  # An empty value is no ref.
    new: str


@dataclass(eq=False)
class Item:
    """One line of a preview. It goes back as a whole, or not at all."""

    name: str  # a path, or a few words about git
    actions: list[tuple[str, str]]  # a verb whose past tense adds a d, and the rest
    doubt: str  # why it starts unticked, if it does
    files: dict[str, Version] = field(default_factory=dict)  # what each path is to become
    removes: dict[str, Version] = field(default_factory=dict)  # what is now at the paths that are to go
    refs: list[RefMove] = field(default_factory=list)
    folder: str = ""  # It is set if the item stands for many files in that folder.
    git_folder: str = ""  # It is set if the item is git's.
    is_whole_repository: bool = False
    committed: set[str] = field(default_factory=set)  # the files of the commits or the stash that it takes back

    @property
    def as_offered(self) -> str:
        """Its line in the question to the user, such as "restore cart.py (changed since)"."""
        text = self._place + "; ".join(f"{verb} {rest}" for verb, rest in self.actions)
        return f"{text} ({self.doubt})" if self.doubt else text

    @property
    def as_done(self) -> str:
        """Its sentence in the report, such as "Git: deleted branch fix"."""
        done = "; ".join(f"{verb}d {rest}" for verb, rest in self.actions)
        return f"{self._place.replace('git', 'Git', 1)}{done}."

    @property
    def _place(self) -> str:
        if not self.git_folder:
            return ""
        if self.git_folder == ".git/" or self.git_folder.startswith("../"):
            return "git: "
        return f"git in {self.git_folder}: "


@dataclass
class Preview:
    items: list[Item] = field(default_factory=list)
    folders: dict[str, Version] = field(default_factory=dict)  # They follow their files, and go only if empty.
    caches: list[dict[str, Version]] = field(default_factory=list)  # They go back with no word said.
    not_kept: set[str] = field(default_factory=set)  # no snapshot had room for these
    regenerable: set[str] = field(default_factory=set)  # folders that a tool makes again
    pruned: set[str] = field(default_factory=set)  # Git no longer has their objects.
    in_other_worktrees: set[str] = field(default_factory=set)  # branches and folders, which are never touched
    with_users_edits: set[str] = field(default_factory=set)  # files that go back only as far as those edits
    began: float = 0  # when the first of the changes did

    def deselect_dependents(self) -> None:
        """Untick each item that would do harm without another that starts unticked.

        For example, if data.csv stays as the user has changed it, then data.csv.gz may be the only old copy.
        """
        of_git = [item for item in self.items if item.git_folder]
        of_files = [item for item in self.items if not item.git_folder]
        not_restored: dict[str, Version] = {}
        for item in of_files:
            if item.doubt:
                not_restored |= {name: version for name, version in item.files.items() if version != ABSENT}

        in_commits_that_stay: set[str] = set()
        for item in of_git:
            deletes_a_ref = any(not move.new for move in item.refs)
            if deletes_a_ref and not item.committed.isdisjoint(not_restored):
                item.doubt = item.doubt or "may hold the only copy"
            is_a_stash = any(parse_stash_id(move.name) for move in item.refs)  # It is only a copy of its files.
            if item.doubt and not is_a_stash:
                in_commits_that_stay |= item.committed

        contents = {version.content for version in not_restored.values() if version.size}
        for item in of_files:
            if item.doubt:
                continue
            removes_a_copy = any(now.content in contents for now in item.removes.values())
            removes_an_archive = any(name.rpartition(".")[0] in not_restored for name in item.removes)
            if not in_commits_that_stay.isdisjoint(item.files):
                item.doubt = "its commit stays"
            elif removes_a_copy or removes_an_archive:
                item.doubt = "may hold the only copy"
