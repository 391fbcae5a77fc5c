"""Secrets are planted in every source of text. None reaches a request or a transcript, and nothing else is changed."""

import json
import random
import string

import pytest

from helpers import git, slash
from pleat.config import paths
from server import Step, call


class Garden:
    def __init__(self, project, monkeypatch, seed):
        self.project, self.monkeypatch, self.chance = project, monkeypatch, random.Random(seed)
        self.planted = []

    def value(self):
        self.planted.append("".join(self.chance.choices(string.ascii_letters + string.digits, k=18)) + "7q")
        return self.planted[-1]

    def declared(self):
        """A secret that Pleat can know beforehand. It may then show anywhere, with nothing beside it."""
        value, name = self.value(), f"{self.chance.choice(['DB_PASSWORD', 'API_TOKEN', 'SECRET'])}_{len(self.planted)}"
        where = self.chance.choice(["environment", ".env", "api/.env.local", "local.toml"])
        if where == "environment":
            self.monkeypatch.setenv(name, value)
        else:
            old = (self.project.root / where).read_text() if (self.project.root / where).exists() else ""
            self.project.put(where, f'{old}{name}="{value}"\n')
        return value

    def secret(self):
        """A line that holds a secret, which is either declared or known only by its form."""
        forms = ["password: {}", 'api_key = "{}"', "https://me:{}@db.example/shop", "Authorization: Bearer {}"]
        return (
            f"use {self.declared()}" if self.chance.random() < 0.5 else self.chance.choice(forms).format(self.value())
        )


def hook(command):
    return [{"hooks": [{"command": command}]}]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_no_planted_secret_passes_and_nothing_else_is_changed(project, server, monkeypatch, home, seed):
    garden = Garden(project, monkeypatch, seed)
    code = f"order_key_{seed} = 1\npassword = 'fixture-{seed}-pass'\nurl = 'https://test:test{seed}word@localhost/'"
    project.put("src/orders.py", code)
    project.put(".gitignore", ".env*\nlocal.toml\n")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "first")
    project.put(".env", f"PARTITION_KEY=order_key_{seed}\nBUCKET_KEY=orders.py\nTEST_PASSWORD=fixture-{seed}-pass\n")

    for name in (
        "AGENTS.md",
        "api/AGENTS.md",
        "api/notes.txt",
        "attached.txt",
        "job.txt",
        "for-subagent.txt",
        "check.txt",
    ):
        project.put(name, f"first line\n{garden.secret()}\nlast line\n")
    project.put(".claude/skills/ship/SKILL.md", f"---\nname: ship\ndescription: Ship it.\n---\n{garden.secret()}")
    events = ("SessionStart", "UserPromptSubmit", "PreCompact", "PostToolUse")
    for event in events:
        (home / event).write_text(garden.secret())
    commands = {event: f"cat {home / event}" + " >&2; exit 2" * (event == "PostToolUse") for event in events}
    project.set(hooks={event: hook(command) for event, command in commands.items()})
    (paths.ensure_project_folder(project.root) / "memories/factual").mkdir(parents=True)
    (paths.ensure_project_folder(project.root) / "memories/factual/db.md").write_text(garden.secret())
    piped = garden.secret()

    server.routes["Look into it"] = [call("read_file", path="for-subagent.txt"), Step("Seen.")]
    steps = [
        call("read_file", path="api/notes.txt"),
        call("bash", command="env; grep -r . . --exclude-dir=.git"),
        call("bash", command="(sleep .2; cat job.txt) &"),
        call("grep", pattern="."),
        call("load_skill", name="ship"),
        call("task", prompt="Look into it"),
        call("memory", command="view", path="/memories/factual/db.md"),
    ]
    garden.chance.shuffle(steps)
    edit = call("edit_file", path="api/notes.txt", old_text="last line", new_text="final line")
    requests = [f"Rename order_key_{seed} in orders.py, see @attached.txt", f"Log in with password: mine-{seed}-typed"]
    heard = []
    async with project.session() as session:
        session.subscribe(heard.append)
        await project.turn(session, *steps, edit, call("read_file", path="src/orders.py"), say=requests[0])
        assert server.last.results[-1].startswith(code)
        heard += [await session.submit("!cat job.txt"), await slash(session, "/diff")]
        session.set_goal("Pass.", "cat check.txt; test -e passed || ! touch passed")
        await session.send(requests[1], quoted=piped)
    with (project.root / "api/notes.txt").open("a") as notes:
        notes.write(garden.secret())
    async with project.session(session.path) as session:
        session.subscribe(heard.append)
        await slash(session, "/compact")
        await project.turn(session)

    stored = "".join(file.read_text() for file in session.path.parent.rglob("*.jsonl"))
    everything = json.dumps([request.body for request in server.served]) + stored + repr(heard)
    assert [value for value in garden.planted if value in everything] == []
    assert "final line" in server.last.text
    assert all(request in server.last.text for request in requests)
