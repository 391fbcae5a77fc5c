"""A random working day. The oracle reads the disk before and after each call, and knows what the user has saved."""

import asyncio
import os
import random
import re

import pytest

from helpers import git, read_tree, slash, until
from pleat.transcript.answers import decline_unasked
from real_projects import kinds
from server import call

pytestmark = pytest.mark.projects
SEEDS = int(os.environ.get("PLEAT_SEEDS", 20))
TURNS = 4


def differing(one, other):
    return {name for name in one | other if one.get(name) != other.get(name)}


def without_hunk(content, diff):
    """Undo one hunk of a unified diff."""
    heading, *rows = diff.split("\n")
    start, length = map(int, re.match(r"@@ -\S+ \+(\d+),(\d+)", heading).groups())
    lines, start = content.decode().split("\n"), start - 1 if length else start
    assert lines[start : start + length] == [row[1:] for row in rows if row[0] != "-"]
    lines[start : start + length] = [row[1:] for row in rows if row[0] != "+"]
    return "\n".join(lines).encode()


class Day:
    def __init__(self, project, kind, method, seed):
        self.project, self.kind, self.is_observed = project, kind, method == "observed"
        self.root, self.chance, self.count = project.root, random.Random(seed), 0
        self.signals = project.root.with_name("signals")
        self.expected = []  # each change of the turn: its kind of actor, and its paths
        self.saved_meanwhile, self.saved_between = set(), set()
        self.left_by_job = set()

    def number(self):
        self.count += 1
        return self.count

    def choose_call(self):
        kind, n = self.kind, self.number()
        mark = f"{kind.comment} mark {self.chance.randrange(kinds.MARKS)}"
        script = f"import pathlib; p = pathlib.Path('{kind.source}'); p.write_text(p.read_text().replace('{mark}', '{mark} s{n}'))"
        commands = [
            f'python3 -c "{script}"',
            f"sed -i '\\|{mark}|a {kind.comment} added {n}' {kind.source}",
            f"git add -A && git commit -q --allow-empty -m 'Step {n}'",
            kind.check,
            f"mkdir made{n} && (cd made{n} && touch $(seq 150)) && sleep .1 && mv made{n} moved{n}",
            *(command.format(n=n) for command in kind.commands),
        ]
        by_tool = [
            call("edit_file", path=kind.source, old_text=mark, new_text=f"{mark} e{n}"),
            call("write_file", path=f"docs/page{n}.md", content=f"Page {n}\n"),
        ]
        return self.chance.choice([*by_tool, *(call("bash", command=command) for command in commands)])

    def user_saves(self):
        name = self.chance.choice(["mine.txt", f"mine{self.number()}.txt"])
        with (self.root / name).open("a") as file:
            print("saved", self.number(), file=file)
        return name

    async def make_call(self, session):
        """Each call is a turn of its own, so that the oracle can read the disk around it."""
        step, saved = self.choose_call(), set()
        name, arguments = step.calls[0]
        saves_meanwhile = name == "bash" and self.chance.random() < 0.3
        if saves_meanwhile:
            arguments["command"] += (
                f" && touch {self.signals}/busy && while [ -e {self.signals}/busy ]; do sleep .01; done"
            )
        before, self.project.server.steps = read_tree(self.root), [step]
        turn = asyncio.create_task(session.send(f"Request {self.number()}."))
        if saves_meanwhile:
            await until(lambda: (self.signals / "busy").exists() or turn.done(), 60)
            saved = {self.user_saves()}
            (self.signals / "busy").unlink(missing_ok=True)
        await turn
        result = next(event for event in reversed(session.context.branch) if event.type == "result")
        assert result.output.ok, result.output.text
        self.saved_meanwhile |= saved
        changed = differing(before, read_tree(self.root))
        self.expected.append(("call", changed - saved if self.is_observed else changed))

    async def run_job(self, session):
        """It writes between two calls, while the user saves too."""
        log = f"job{self.number()}.log"
        job = f"(until [ -e {self.signals}/go-{log} ]; do sleep .01; done; echo ready > {log}; touch {self.signals}/{log}; sleep 99) &"
        await self.project.turn(session, call("bash", command=job))
        (self.signals / f"go-{log}").touch()
        await until((self.signals / log).exists)
        saved = self.user_saves()
        self.saved_between.add(saved)
        await self.project.turn(session, call("job", id=len(session._agent.tools.shell.jobs), stop=True))
        self.left_by_job.add(log)
        self.expected.append(("job", {log} if self.is_observed else {log, saved}))

    def check_record(self, events):
        changes = [event for event in events if event.type == "change"]
        recorded = [(each.actor.kind, {path.rstrip("/") for path in each.paths if ".git/" not in path}) for each in changes if each.paths]  # fmt: skip
        assert [each for each in recorded if each[1]] == [each for each in self.expected if each[1]]

    def read_git(self):
        folders = [self.root, *(path.parent for path in self.root.glob("*/.git"))]
        return [git(folder, *command) for folder in folders for command in (["for-each-ref"], ["ls-files", "-s"])]

    async def check_undo(self, session, first_message, before, git_before):
        after, git_after = read_tree(self.root), self.read_git()
        await slash(session, f"/rewind #{first_message}")
        report, now = session.context.branch[-1].text, read_tree(self.root)
        stays = self.saved_between | (self.saved_meanwhile if self.is_observed else self.left_by_job)
        assert differing(now, before) == stays, report
        assert not differing(now, after) & stays
        assert self.read_git() == git_before, report
        if not self.is_observed:
            assert all(name in report for name in self.saved_meanwhile) or " more" in report
        if self.chance.random() < 0.5 or (self.saved_meanwhile and not self.is_observed):
            await slash(session, "/redo")
            assert not differing(read_tree(self.root), after)
            assert self.read_git() == git_after

    async def check_revert(self, session):
        review = await session.review()
        if hunks := [hunk for hunk in review.hunks if hunk.kind == "changed" and hunk.line]:
            hunk, expected = self.chance.choice(hunks), read_tree(self.root)
            mode, content = expected[hunk.path]
            expected[hunk.path] = (mode, without_hunk(content, hunk.diff))
            await session.revert(review, hunk)
            assert not differing(read_tree(self.root), expected)

    async def work(self, session):
        """A stretch of work, which may then be taken back."""
        self.expected, self.saved_meanwhile, self.saved_between, self.left_by_job = [], set(), set(), set()
        before, git_before, start = read_tree(self.root), self.read_git(), session.journal.next_id
        for _ in range(self.chance.randint(1, 3)):
            await self.make_call(session)
        if self.chance.random() < 0.3:
            await self.run_job(session)
        events = [event for event in session.context.events.values() if event.id >= start]
        self.check_record(events)
        if self.chance.random() < 0.6:
            await self.check_undo(session, next(each.id for each in events if each.type == "user"), before, git_before)
        await self.check_revert(session)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("method", ["observed", "snapshots"], indirect=True)
@pytest.mark.parametrize("make_kind", kinds.KINDS)
async def test_the_record_is_exact_and_can_be_taken_back(project, make_kind, method, seed, monkeypatch):
    day = Day(project, kinds.make(project, make_kind, monkeypatch), method, seed)
    async with project.set(permissions={"allow": []}).session(ask=decline_unasked) as session:
        for _ in range(TURNS):
            await day.work(session)
