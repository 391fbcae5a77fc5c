"""From a checklist to merges and pull requests."""

import asyncio
import json
import os
import random
import shutil
import threading
import time

import pytest

from forge import HOST, Forge
from helpers import git, invoke, lines_with, slash
from pleat.errors import UsageError
from pleat.transcript import search
from pleat.transcript import sessions as stored
from pleat.turns.slots import Slot
from pleat.worktrees.tasks import Task, read_tasks
from screens import Terminal, chat, wait_until
from server import Step, call

CHECKLIST = """\
# Tonight

- [x] Done already
- [ ] Add tax
  It is 20%.
  until: `pytest -q`
  - [ ] for books too
* [ ] /etc/hosts is read twice
1. [ ] Add   tax
   It is 20%.
   - [ ] for books too
   until: pytest -q

```
- [ ] only an example
```
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_checklist_gives_each_unticked_item_once(tmp_path, encoding, newline):
    (file := tmp_path / "TODO.md").write_text(CHECKLIST, encoding, newline=newline)
    tax, hosts = read_tasks(file)
    assert (tax.text.split(), tax.until) == (
        ["Add", "tax", "It", "is", "20%.", "-", "[", "]", "for", "books", "too"],
        "pytest -q",
    )
    assert hosts == Task("/etc/hosts is read twice")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Add tax\n", "no checklist"),
        ("- [ ] Add tax\n  until:\n", "one command"),
        ("".join(f"- [ ] Task {n}\n" for n in range(51)), "at most 50"),
    ],
)
def test_a_bad_list_starts_nothing(repository, sessions, text, cause):
    done = invoke("--settings", repository.file, "--tasks", repository.put("TODO.md", text))
    assert done.exit_code == 2
    assert cause in done.stderr
    assert not sessions.all()


async def test_no_more_than_the_count_hold_a_place_and_the_earliest_goes_first(tmp_path):
    chance, working, order = random.Random(1), set(), []

    async def work(number, slot):
        await slot.take(lambda: None)
        working.add(number)
        order.append(number)
        assert len(working) <= 2
        await asyncio.sleep(chance.random() / 10)
        working.remove(number)
        slot.release()

    await asyncio.gather(*(work(number, Slot(tmp_path / "places", 2)) for number in range(6)))
    assert order == list(range(6))


async def test_a_search_finds_what_was_said_and_no_tool_output(project):
    project.put("a.txt", "walrus")
    for words in ('Straße "quoted" a.b', "other axb"):
        async with project.session() as session:
            await project.turn(session, call("read_file", path="a.txt"), say=f"{'Please. ' * 20}\n{words}")
    listings = list(stored.list_in_project(project.config.settings))
    counts = {query: len(search.search(listings, query)) for query in ("done", '"QUOTED" straße', "a.b", "walrus")}
    assert counts == {"done": 2, '"QUOTED" straße': 1, "a.b": 1, "walrus": 0}
    (line,) = (await project.invoke("sessions", "--json", "--search", "axb")).stdout.splitlines()
    assert json.loads(line)["answer"] == "Done."


async def test_a_chat_continues_the_last_chat_and_not_a_script(project):
    async with chat(project) as (app, _):
        await project.turn(app.session)
    async with project.session() as script:
        await project.turn(script)
    assert stored.find_latest(project.config.settings, prefers_chat=True) == app.session.path
    assert stored.find_latest(project.config.settings) == script.path


async def test_an_export_is_short_unless_all_is_asked_for(project):
    async with project.session() as session:
        await project.turn(session, *project.reads(3, 20_000))
        await slash(session, "/export short.md")
        await slash(session, "/export the whole.md all")
        with pytest.raises(UsageError, match="exists"):
            await slash(session, "/export short.md")
    assert (project.root / "short.md").stat().st_size < 1000
    assert "value_m2_3" in (project.root / "the whole.md").read_text()


async def work(project, *steps):
    project.server.steps = list(steps)
    return await project.invoke("--worktree", "tax", "-p", "Add tax, you private fool.")


async def then(project, line):
    return await project.invoke("--worktree", "tax", "--continue", "-p", line)


def write(name, content="1\n"):
    return call("write_file", path=name, content=content)


async def test_a_merge_has_the_message_that_the_model_proposed_and_stays_merged(repository, server, sessions):
    await work(repository, write("tax.txt", "1\n2\n"))
    assert (sessions.all()[0]["added"], sessions.all()[0]["removed"]) == (2, 0)
    server.descriptions = [Step("feat: add tax\n\nIt is due.")]
    await then(repository, "/merge")
    assert git(repository.root, "log", "-1", "--format=%B").strip() == "feat: add tax\n\nIt is due."
    (asked,) = [request for request in server.served if request.is_description]
    assert "Start" in asked.text
    assert "private" not in asked.text
    await then(repository, "Thanks.")
    assert "merged" in (await repository.invoke("sessions")).stdout


async def test_a_task_that_was_cut_short_is_unfinished_until_a_later_session_merges_its_work(repository):
    await work(repository, write("tax.txt"), Step(faults=[401]))
    assert "unfinished" in (await repository.invoke("sessions")).stdout
    await repository.invoke("--worktree", "tax", "-p", "/merge")
    assert (await repository.invoke("sessions")).stdout.count("merged") == 2


@pytest.mark.slow
async def test_a_squash_is_one_commit_that_undo_takes_back(repository):
    commits = [call("bash", command=f"touch {name}; git add .; git commit -m wip") for name in "ab"]
    await work(repository, *commits, write("c"))
    repository.put("other", "")
    git(repository.root, "add", "-A")
    git(repository.root, "commit", "-m", "Other")
    repository.put("a", "mine")
    assert "uncommitted work" in (await then(repository, "/merge now squash\nAdd a, b and c")).stderr
    assert git(repository.root, "log", "--format=%s", "pleat-tax").count("wip") == 2
    (repository.root / "a").unlink()
    await then(repository, "/merge now squash")
    assert git(repository.root, "log", "--format=%s").splitlines() == ["Add a, b and c", "Other", "Start"]
    assert all((repository.root / name).exists() for name in ("a", "b", "c", "other"))
    await then(repository, "/undo")
    assert git(repository.root, "log", "--format=%s").splitlines() == ["Other", "Start"]


@pytest.fixture
def remote(repository, tmp_path):
    """A bare repository that pushes go to, under the address of a forge."""
    git(tmp_path, "init", "--bare", bare := tmp_path / "remote.git")
    git(repository.root, "remote", "add", "origin", f"https://{HOST}/acme/shop.git")
    git(repository.root, "config", f"url.{bare}.pushInsteadOf", f"https://{HOST}/acme/shop.git")
    git(repository.root, "push", "origin", "main")
    return bare


@pytest.fixture
def gh(home, monkeypatch):
    """A stand-in that writes down what it is given."""
    (tools := home / "bin").mkdir()
    (tools / "gh").write_text(f'#!/bin/sh\n(echo "$@"; cat) > {home}/given; echo https://{HOST}/acme/shop/pull/7\n')
    (tools / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    return home / "given"


@pytest.mark.slow
async def test_nothing_is_pushed_by_the_projects_script_or_without_a_base(repository, remote, gh):
    await work(repository, write("tax.txt"))
    repository.put("ssh.sh", "")
    git(repository.root, "config", "core.sshCommand", "./ssh.sh")
    assert "could have changed" in (await then(repository, "/pr now")).stderr
    git(repository.root, "update-ref", "-d", "refs/remotes/origin/main")
    assert "no branch main" in (await then(repository, "/pr now")).stderr
    assert "pleat" not in git(remote, "branch")


@pytest.mark.slow
async def test_a_refused_push_keeps_the_text_and_a_fork_gets_the_branch_but_no_export(repository, remote, gh):
    git(repository.root, "remote", "add", "fork", f"git@{HOST}:me/shop.git")
    git(repository.root, "config", "remote.pushDefault", "fork")
    git(repository.root, "config", "remote.fork.pushurl", remote.with_name("absent"))
    await work(repository, write("tax.txt"))
    await then(repository, "/export")
    assert "push failed" in (await then(repository, "/pr now\nMy title\n\nMy body")).stderr
    git(repository.root, "config", "remote.fork.pushurl", remote)
    await then(repository, "/pr now")
    assert gh.read_text().endswith(f"--repo={HOST}/acme/shop --head=me:pleat-tax --title=My title\nMy body")
    assert git(remote, "ls-tree", "--name-only", "pleat-tax").split() == [".gitignore", "prices.txt", "tax.txt"]


async def test_a_pull_request_is_shown_before_anything_is_pushed(repository, server, remote, gh):
    repository.put(".github/PULL_REQUEST_TEMPLATE.md", "## Motive\n")
    git(repository.root, "add", "-A")
    git(repository.root, "commit", "-m", "Add a template")
    await work(repository, *(write(f"tax{n}.txt", "x\n" * 200) for n in range(12)))
    server.descriptions = [Step("Add tax\n\n## Motive\nAsk @everyone.") for _ in range(2)]
    shown = (await then(repository, "/pr")).stdout
    assert "## Motive" in next(request for request in server.served if request.is_description).text
    assert lines_with(shown, "1 commit", "main", "not pushed")
    assert len(shown.splitlines()) < 24
    assert "`@everyone`" in shown
    assert lines_with(shown, "no test", "run")
    assert "private" not in shown
    assert "pleat" not in git(remote, "branch")
    assert "private" in (await then(repository, "/pr prompts")).stdout

    opened = await then(repository, "/pr now\n--My title\n\nMy body")
    assert "pull/7" in opened.stdout
    assert lines_with(opened.stderr, "1 unpushed commit", "main")
    assert "tax11.txt" in git(remote, "ls-tree", "--name-only", "pleat-tax")
    assert gh.read_text().endswith("--title=--My title\nMy body")


@pytest.mark.slow
def test_a_worktree_has_one_session_and_every_list_shows_it(repository, sessions):
    repository.cli("--worktree", "tax", "--detach", "Add tax.")
    sessions.reach("idle")
    second = repository.cli("--worktree", "tax", "--detach", "Add more.")
    assert second.returncode == 2
    assert "pleat attach tax" in second.stderr
    with Terminal(repository.command("-r")) as terminal:
        terminal.shows("1 session", "Add tax.")
        terminal.type("\r")
        terminal.shows("Ask for anything", "Done.")
    with Terminal(repository.command("/resume")) as terminal:
        terminal.shows("1 session", "Add tax.")
        terminal.type("\r")
        terminal.shows("Ask for anything", "pleat-tax")
        terminal.type("\x04")
        terminal.shows("Type to search", "ended")


FIVE = """\
- [ ] Ask about the port
- [ ] Raise the price of tea
- [ ] Lower the price of tea
- [ ] Loosen the rules
  until: test -e rules.txt
- [ ] Write the notes
"""


def choose(terminal, words, key):
    """Search the board, and press a key on the one session that is found."""
    terminal.shows("Type to search")
    terminal.type(words)
    terminal.shows("  1 session")
    terminal.type(key)


def leave(terminal):
    terminal.type("\x04")
    terminal.shows("Type to search")


@pytest.mark.live
@pytest.mark.skipif(not shutil.which("gh"), reason="needs gh")
def test_five_tasks_from_a_file_are_dealt_with_from_the_board(repository, server, sessions, remote, home, monkeypatch):
    monkeypatch.setenv("GH_HOST", HOST)
    monkeypatch.setenv("GH_ENTERPRISE_TOKEN", "made-up-0f3a9c51d7e2b846")
    repository.set(agent_loop={"max_parallel": 2, "verify_minutes": 0})
    may_go_on = threading.Event()
    settle = call("bash", command="printf 'tea 2\\ntea 0\\n' > prices.txt; git add prices.txt")
    server.routes = {
        "about the port": [call("ask_user", question="Which port?"), write("port.txt"), Step("It is set.")],
        "Raise the": [call("bash", command="echo tea 2 > prices.txt"), Step("Dearer.", before=may_go_on.wait)],
        "Lower the": [call("bash", command="echo tea 0 > prices.txt"), Step("Cheaper.", before=may_go_on.wait)],
        "Loosen the": [write("rules.txt"), Step("Loosened."), Step("It is meant so.")],
        "Write the": [write("notes.txt"), Step("Written.")],
    }
    server.routes["Lower the"] += [settle, Step("Settled.")]
    server.critic = [Step("No verdict.")] * 2
    (file := repository.root.with_name("TODO.md")).write_text(FIVE)
    with Terminal(["sh", "-i"]) as evening:
        evening.type(" ".join(repository.command("--tasks", str(file))) + "\r")
        evening.shows("pleat board")
    sessions.reach("waiting", "working", "working", "queued", "queued")
    assert repository.cli("--tasks", str(file)).stdout.count("Started before") == 5
    may_go_on.set()
    sessions.reach("waiting", "idle", "idle", "idle", "idle")

    with Forge(home) as forge, Terminal(repository.command("board")) as terminal:
        terminal.shows("5 sessions", "? Which port?", "needs review", "+1 −1", "Cheaper.")
        assert (
            terminal.text.index("waiting for you") < terminal.text.index("needs review") < terminal.text.index("Dear")
        )
        terminal.type("\r")
        terminal.shows("Ask about the port", "Which port?", "returns to the board")
        time.sleep(1)
        terminal.type("8080\r")
        terminal.shows("It is set.")
        leave(terminal)

        for words in ("about the port", "dearer"):
            choose(terminal, words, "\x07")
            terminal.shows("Commit as: Do the work")
            terminal.type("m")
            terminal.shows("Merged into main")
            leave(terminal)

        choose(terminal, "cheaper", "\x07")
        terminal.shows("Commit as:")
        terminal.type("e")
        terminal.shows("the commit's message")
        terminal.type("Sale: \x13")
        terminal.shows("Commit as: Sale: Do the work")
        terminal.type("s")
        terminal.shows("conflicts", "Let the model")
        time.sleep(1)
        terminal.type("y\r")
        terminal.shows("Squash as: Sale: Do the work")
        terminal.type("m")
        terminal.shows("Merged into main")
        leave(terminal)

        choose(terminal, "loosened", "\x10")
        terminal.shows("This pushes pleat-loosen", "needs review", "How it was verified")
        assert "pleat" not in git(remote, "branch")
        terminal.type("\x13")
        terminal.shows("acme/shop/pull/1")
        leave(terminal)

        choose(terminal, "written", "\x18")
        terminal.shows("Discard it")
        terminal.type("\x1b[B\r")
        terminal.shows("discarded")
        terminal.type("\x1b")
        terminal.shows("4 sessions", "pull request")
        assert terminal.text.count("merged") == 3
        terminal.type("\x1b")
        assert terminal.exit_status() == 0

    assert (repository.root / "prices.txt").read_text() == "tea 2\ntea 0\n"
    assert git(repository.root, "log", "-1", "--format=%s") == "Sale: Do the work\n"
    assert (repository.root / "port.txt").exists()
    (opened,) = forge.pull_requests
    assert opened["baseRefName"] == "main"
    assert "rules.txt" in git(remote, "ls-tree", "--name-only", opened["headRefName"])
    assert "Loosen the rules" not in opened["body"]
    assert git(repository.root, "branch", "--format=%(refname:short)").split() == ["main", opened["headRefName"]]
    sessions.none_is_left()


@pytest.mark.slow
def test_a_stopped_session_is_attached_with_its_options(repository, server, sessions):
    repository.cli("--model", "other", "--detach", "Hello.")
    (listed,) = sessions.reach("idle")
    repository.cli("stop", listed["id"])
    with Terminal(repository.command("attach", listed["id"])) as terminal:
        terminal.shows("Ask for anything", "Done.")
        terminal.type("Again.")
        terminal.type("\r")
        wait_until(lambda: len(server.requests) == 2)
    assert server.last.body["model"] == "other"


async def test_a_password_in_a_check_that_is_cut_short_is_not_published(repository, remote, gh):
    check = "DATABASE_URL=postgresql://shop_integration_test:Qw1xK2mQ7vLrT4s@db.invalid/app sh test.sh"
    await work(repository, write("test.sh", "true"), call("bash", command=check))
    await then(repository, "/pr now")
    assert "Last check: `… sh test.sh" in gh.read_text()
    assert "Qw1x" not in gh.read_text()


async def test_a_secret_in_an_unpushed_commit_of_the_base_stops_a_pull_request(repository, remote, gh):
    repository.put(".env", "MAILER=Zb1nKk3eEd5sSe7cRr9tZz2x\n")
    git(repository.root, "add", repository.put("mail.py", 'connect("Zb1nKk3eEd5sSe7cRr9tZz2x")'))
    git(repository.root, "commit", "-m", "Send mail")
    await work(repository, write("tax.txt"))
    stopped = await then(repository, "/pr now")
    assert stopped.exit_code == 3
    assert "a secret (mail.py" in stopped.stderr
    assert "pleat" not in git(remote, "branch")
    await then(repository, "/pr anyway")
    assert "pleat" in git(remote, "branch")


@pytest.mark.slow
async def test_the_chat_offers_no_key_that_publishes_a_secret(repository, remote, gh):
    await work(repository, write("mail.py", f'KEY = "ghp_{"Zb1nKk3eEd5sSe7cRr" * 2}"'))
    with Terminal(repository.command("--worktree", "tax", "--continue", "/pr")) as terminal:
        terminal.shows("a secret", "/pr anyway")
        assert "push and open" not in terminal.text
        assert "pleat" not in git(remote, "branch")
        terminal.type("/pr anyway\r")
        terminal.shows("/pull/")
    assert "pleat" in git(remote, "branch")


def test_a_key_in_a_tasks_title_is_not_in_its_branchs_name():
    assert Task("Why 7f3a9c1e5b8d2f60a4c7 gets a 401").name.startswith("why-gets-a-401-")
