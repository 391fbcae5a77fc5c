"""What an undo would do, as a list from which the user can leave any item out."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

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

    def doubt(self, now: T, differ: Callable[[T, T], bool] = operator.ne) -> str:
        """Why the thing may hold somebody else's work, or nothing."""
        later = [*(old for old, _ in self.steps[1:]), now]
        if any(differ(new, following) for (_, new), following in zip(self.steps, later, strict=True)):
            return CHANGED_SINCE
        return MAYBE_YOURS if any(differ(*step) for step in self.steps if step not in self.certain) else ""


@dataclass(frozen=True)
class RefMove:
    git_folder: str
    name: str
    old: str  # An empty value is no ref.
    new: str


@dataclass(eq=False)
class Item:
    """It goes back as a whole, or not at all."""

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
        return self._place + "; ".join(map(" ".join, self.actions)) + (f" ({self.doubt})" if self.doubt else "")

    @property
    def as_done(self) -> str:
        done = "; ".join(f"{verb}d {rest}" for verb, rest in self.actions)
        return f"{self._place.replace('git', 'Git', 1)}{done}."

    @property
    def _place(self) -> str:
        if not self.git_folder:
            return ""
        return (
            "git: "
            if self.git_folder == ".git/" or self.git_folder.startswith("../")
            else f"git in {self.git_folder}: "
        )


@dataclass
class Preview:
    items: list[Item] = field(default_factory=list)
    folders: dict[str, Version] = field(default_factory=dict)  # They follow their files, and go only if empty.
    caches: list[dict[str, Version]] = field(default_factory=list)  # They go back with no word said.
    not_kept: set[str] = field(default_factory=set)  # no snapshot had room for these
    regenerable: set[str] = field(default_factory=set)  # folders that a tool makes again
    in_other_worktrees: set[str] = field(default_factory=set)  # branches and folders, which are never touched
    began: float = 0  # when the first of the changes did

    def deselect_dependents(self) -> None:
        """Untick each item that would do harm without another that starts unticked.

        For example, if data.csv stays as the user has changed it, then data.csv.gz may be the only old copy.
        """
        of_git = [item for item in self.items if item.git_folder]
        of_files = [item for item in self.items if not item.git_folder]
        left = {
            name: version
            for item in of_files
            if item.doubt
            for name, version in item.files.items()
            if version != ABSENT
        }
        for item in (item for item in of_git if any(not move.new for move in item.refs)):
            if not item.committed.isdisjoint(left):
                item.doubt = item.doubt or "may hold the only copy"
        in_commits_that_stay = {name for item in of_git if item.doubt for name in item.committed}
        contents = {version.content for version in left.values() if version.size}
        for item in (item for item in of_files if not item.doubt):
            if not in_commits_that_stay.isdisjoint(item.files):
                item.doubt = "its commit stays"
            elif any(now.content in contents or name.rpartition(".")[0] in left for name, now in item.removes.items()):
                item.doubt = "may hold the only copy"
