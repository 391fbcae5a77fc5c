"""Random turns, undos and redos. Whatever has rested in the workspace can be brought back by the user's commands."""

import asyncio
import contextlib
import os
import random
import shlex

import pytest

from helpers import git, slash, until
from pleat.errors import UsageError
from pleat.transcript.answers import Answer
from server import call

GIT = "git -c user.name=A -c user.email=a@example.com"

SEEDS = int(os.environ.get("PLEAT_SEEDS", 4))


def bash(command):
    return call("bash", command=command, outside="git init" in command)  # The sandbox guards git's config.


class Play:
    def __init__(self, project, seed, method):
        self.method = method
        self.project, self.chance = project, random.Random(seed)
        self.always_yes, self.as_in_a_script, self.written = False, False, 0
        self.rested = set()
        self.side = project.root.with_name("side")  # another worktree of the repository
        self.side_commit = ""

    async def ask(self, question):
        if self.as_in_a_script:
            return Answer(False)
        if self.always_yes or question.kind != "undo":
            return Answer(True)
        some = tuple(n for n in range(len(question.options)) if self.chance.random() < 0.7)
        return self.chance.choice([Answer(True), Answer(False), Answer(True, ticked=some)])

    def contents(self):
        files = (path for path in self.project.root.rglob("*") if path.is_file() and ".git" not in path.parts)
        return {path.read_bytes() for path in files if path.stat().st_size}

    def name(self):
        return self.chance.choice(["a", "b", "shop.example.conf", "ignored.db", "ignored.db-wal", "data/d", "sub/e f"])

    def text(self):
        self.written += 1
        return f"text {self.written}"

    def command(self):
        one, other = shlex.quote(self.name()), shlex.quote(self.name())
        return self.chance.choice(
            [
                f"mkdir -p data sub; mv {one} {other}",
                f"rm -rf {one}",
                f"gzip -nf {one}",
                f"echo {self.text()} >> {one}",
                f"git add -A; {GIT} commit -qm step",
                f"{GIT} stash -qu",
                "git reset -q --hard",
                "git clean -qfdx",
                f"git switch -qc topic-{self.written}",
                "rm -rf sub" if self.side_commit else "rm -rf .git sub; git init -q",
            ]
        )

    def user_saves(self):
        """What the user overwrites by their own hand is not Pleat's to keep, so they add to a file."""
        file = self.project.root / self.name()
        old = file.read_bytes() if file.exists() else b""
        self.rested.discard(old)
        self.project.put(file, old + self.text().encode())

    def user_commits(self):
        """In the other worktree and in this one. Returns the commit here, which the agent has had no part in."""
        if self.side_commit:
            git(self.side, "commit", "--allow-empty", "-m", self.text())
            self.side_commit = git(self.side, "rev-parse", "HEAD")
        git(self.project.root, "add", "-A")
        git(self.project.root, "commit", "--allow-empty", "-m", self.text())
        return git(self.project.root, "rev-parse", "HEAD").strip()

    async def commit_meanwhile_and_undo(self, session):
        started, go = self.project.root / "../signals/started", self.project.root / "../signals/go"
        waiting = f"touch {started}; until [ -e {go} ]; do sleep .01; done; rm {go}"
        self.project.server.steps = [call("bash", command=f"git status; {waiting}")]
        turn = asyncio.create_task(session.send("Go."))
        await until(started.exists)
        started.unlink()
        self.user_saves()
        commit = self.user_commits()
        go.touch()
        await turn
        before, self.as_in_a_script = self.contents(), True
        await slash(session, "/undo")
        assert git(self.project.root, "rev-parse", "HEAD").strip() == commit
        if self.method == "snapshots":  # A save of an ignored file counts as the command's.
            await slash(session, "/redo")
        self.as_in_a_script = False
        assert self.contents() == before

    async def turn(self, session):
        name, kind = self.name(), self.chance.choice(["write", "command", "command", "meanwhile", "killed"])
        started, go = self.project.root / "../signals/started", self.project.root / "../signals/go"
        if kind == "write":
            await self.project.turn(
                session, call("read_file", path=name), call("write_file", path=name, content=self.text())
            )
        elif kind == "command":
            await self.project.turn(session, bash(self.command()))
        else:
            waiting = f"touch {started}; until [ -e {go} ]; do sleep .01; done; rm {go}"
            self.project.server.steps = [bash(f"{self.command()}; {waiting}")]
            turn = asyncio.create_task(session.send("Go."))
            await until(started.exists)
            started.unlink()
            saved = session.path.read_bytes()
            self.user_saves()
            go.touch()
            await turn
            return saved if kind == "killed" else None
        return None

    async def play(self, steps):
        path = None
        while steps:
            as_when_killed = None
            async with self.project.session(path, ask=self.ask) as session:
                path = session.path
                while steps and not as_when_killed:
                    steps -= 1
                    action = self.chance.choice(["turn", "turn", "turn", "save", "commit", "/undo", "/undo", "/redo"])
                    if action == "turn":
                        as_when_killed = await self.turn(session)
                    elif action == "commit":
                        await self.commit_meanwhile_and_undo(session)
                    elif action == "save":
                        self.user_saves()
                    else:
                        with contextlib.suppress(UsageError):
                            await slash(session, action)
                    self.rested |= self.contents()
                    self.check_other_worktree()
            if as_when_killed:  # A kill leaves the transcript as it was while the command ran.
                path.write_bytes(as_when_killed)
        return path

    def check_other_worktree(self):
        if self.side_commit:
            assert git(self.side, "rev-parse", "HEAD") == self.side_commit
            assert not git(self.side, "status", "-s")
            assert git(self.side, "log", "-g", "-1", "--format=%H", "side") == self.side_commit

    async def reachable(self, path):
        """Walk back through every turn and every undo, with only the commands that a user has."""
        self.always_yes = True
        found = self.contents()
        async with self.project.session(path, ask=self.ask) as session:
            for event in [event for event in session.context.events.values() if event.type in ("user", "rewind")][::-1]:
                if event.type == "rewind" and event.change and event.change.paths:
                    await slash(session, f"/redo {event.id}")
                elif event.type == "user":
                    await slash(session, f"/rewind {event.id} files")
                found |= self.contents()
        return found


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, SEEDS))])
async def test_no_content_becomes_unreachable(project, method, seed):
    project.put(".gitignore", "*.db*\ndata/\n.env\n")
    project.put(".env", "COOKIE_DOMAIN=shop.example\nSTORAGE_KEY=ignored.db\nAPI_TOKEN=shop.example.conf\n")
    git(project.root, "init")
    play = Play(project, seed, method)
    if seed % 2:
        git(project.root, "commit", "--allow-empty", "-m", "first")
        git(project.root, "worktree", "add", play.side)
        play.side_commit = git(play.side, "rev-parse", "HEAD")
    for _ in range(5):
        play.user_saves()
    play.rested = play.contents()
    path = await play.play(30)
    assert len(play.rested) > 4
    assert play.rested - await play.reachable(path) == set()
    play.check_other_worktree()
