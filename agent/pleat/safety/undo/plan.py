"""What an undo would do, as a list from which the user can leave any item out."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pleat.safety.snapshots.store import Version

T = TypeVar("T")


@dataclass
class History(Generic[T]):
    """The values that some changes took one thing through, such as a file's versions or a branch's commits."""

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

    def may_hold_others_work(self, now: T, differ: Callable[[T, T], bool] = operator.ne) -> bool:
        """Whether a step is not known to be the agent's, or the thing also changed between the steps or since."""
        later = [*(old for old, _ in self.steps[1:]), now]
        gaps = [(new, following) for (_, new), following in zip(self.steps, later, strict=True)]
        return any(differ(*pair) for pair in (*gaps, *self.steps) if pair in gaps or pair not in self.certain)


@dataclass(frozen=True)
class RefMove:
    git_folder: str
    name: str
    old: str  # An empty value is no ref.
    new: str


@dataclass
class Item:
    """It goes back as a whole, or not at all."""

    name: str  # a path, or a few words about git
    actions: list[str]  # what would be done; each starts with a verb that ends in e
    is_doubtful: bool  # It may hold somebody else's work, so it starts unticked.
    files: dict[str, Version] = field(default_factory=dict)  # what each path is to become
    refs: list[RefMove] = field(default_factory=list)
    git_folder: str = ""  # It is set if the item is git's.

    @property
    def as_planned(self) -> str:
        return f"{self._place}{'; '.join(self.actions)}"

    @property
    def as_done(self) -> str:
        return (
            f"{self._place.replace('git', 'Git', 1)}{'; '.join(each.replace(' ', 'd ', 1) for each in self.actions)}."
        )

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
class Plan:
    items: list[Item] = field(default_factory=list)
    folders: dict[str, Version] = field(default_factory=dict)  # They follow their files, and go only if empty.
    not_kept: set[str] = field(default_factory=set)  # no snapshot had room for these
    regenerable: set[str] = field(default_factory=set)  # deleted, and a tool can make them again
    in_other_worktrees: set[str] = field(default_factory=set)  # branches, which are never moved
