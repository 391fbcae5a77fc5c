import asyncio
import contextlib
import json
import os
import pty
import select
import signal
import sqlite3
import subprocess
import termios
import time

import pytest

from helpers import git, interrupt, of_type, slash, until
from pleat.config import paths
from pleat.errors import UsageError
from pleat.safety.snapshots import scan, snapshots, store
from pleat.safety.snapshots.snapshots import Snapshots
from pleat.safety.snapshots.store import SnapshotError
from pleat.transcript.answers import Answer, nobody_there
from pleat.transcript.events import Change
from pleat_tools.sandbox.sandbox import best_back_end
from server import call

bubblewrap = pytest.mark.skipif(best_back_end().name != "bubblewrap", reason="needs bubblewrap")
GIT = "git -c user.name=A -c user.email=a@example.com"


@pytest.fixture(autouse=True)
def commands_run_unasked(project):
    project.set(permissions={"allow": ["bash"]})


def bash(command):
    return call("bash", command=command)


def report(session):
    return of_type(session, "rewind")[-1].text


def store_size(project):
    return sum(file.stat().st_size for file in paths.project(project.root).glob("snapshots.db*"))


def state(root):
    def entry(path):
        return (path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()), path.lstat().st_mode

    return {path.relative_to(root): entry(path) for path in root.rglob("*")}


def busy_repository(project):
    git(project.root, "init")
    project.put(".gitattributes", "* text=auto eol=lf\n")
    git(project.root, "add", "a.txt", ".gitattributes")
    git(project.root, "commit", "-m", "first")
    project.put("a.txt", "stashed")
    git(project.root, "stash")
    project.put("a.txt", "staged\r\n")
    git(project.root, "add", "a.txt")
    git(project.root / "nested", "init")


@pytest.mark.parametrize("prepare", [busy_repository, lambda project: None])
async def test_undo_and_redo_are_exact(project, server, prepare):
    for name in ("a.txt", "nested/b.txt", "dir/汉 字.txt", "run.sh", ".env"):
        project.put(name, "old\r\n")
    project.put(".gitignore", ".env\n")
    (project.root / "run.sh").chmod(0o755)
    (project.root / "link").symlink_to("a.txt")
    prepare(project)
    before = state(project.root)
    shell = "echo x >> nested/b.txt; rm -r dir run.sh link; echo file > dir; mkdir -p new/deep; touch new/deep/c"
    steps = [
        call(tool, path=name, **more)
        for name in ("a.txt", ".env")
        for tool, more in (("read_file", {}), ("write_file", {"content": "new"}))
    ]
    async with project.session() as session:
        await project.turn(session, say="First.")
        await project.turn(session, *steps, call("bash", command=shell), say="Second.")
        after, size = state(project.root), session.path.stat().st_size
        assert (await slash(session, "/undo")).draft == "Second."
        assert state(project.root) == before and session.path.stat().st_size > size
    async with project.session(session.path) as session:
        await slash(session, "/redo")
        assert state(project.root) == after and of_type(session, "user")[-1].text == "Second."
        await slash(session, "/undo")
        await project.turn(session, say="Third.")
    assert state(project.root) == before and "Second." not in server.last.text and "First." in server.last.text


async def test_several_undos_are_redone_in_turn(project):
    async with project.session() as session:
        for n in "123":
            await project.turn(session, *(call("write_file", path=name, content=n) for name in ("a", n)))
        seen = []
        for command in ("/undo", "/undo", "/redo", "/redo"):
            await slash(session, command)
            seen.append(
                (project.root / "a").read_text() + ":" + "".join(sorted(p.name for p in project.root.iterdir()))
            )
    assert seen == ["2:12a", "1:1a", "2:12a", "3:123a"]


async def test_a_subagents_changes_are_undone_and_never_overwritten_unseen(project, server):
    file = project.put("a", "old")
    server.routes["HELP"] = [call("read_file", path="a"), call("write_file", path="a", content="theirs")]
    async with project.session() as session:
        await project.turn(
            session,
            call("bash", command="cat a"),
            call("task", prompt="HELP"),
            call("write_file", path="a", content="x"),
        )
        assert file.read_text() == "theirs" and "+theirs" in (await slash(session, "/diff")).text
        await slash(session, "/undo")
    assert file.read_text() == "old"


async def test_moving_ignored_files_then_undoing_loses_none(project):
    (secret := project.put(".env", "only copy")).chmod(0o600)
    project.put("data/rows", "rows")
    project.put(".gitignore", ".env\ndata/\n")
    async with project.session() as session:
        await project.turn(session, call("bash", command="mv .env env.old; mv data kept"))
        await slash(session, "/undo")
    assert (secret.read_text(), secret.stat().st_mode & 0o777) == ("only copy", 0o600)
    assert sorted(str(path.relative_to(project.root)) for path in project.root.rglob("*")) == [
        ".env",
        ".gitignore",
        "data",
        "data/rows",
    ]


@pytest.mark.parametrize("yes", [True, False])
async def test_the_users_other_files_are_left_and_the_same_one_is_asked_about(project, yes):
    same, other, plain = (project.put(name, "old") for name in ("same", "other", "plain"))
    asked = []

    async def ask(question):
        asked.append(question.detail)
        return Answer(yes)

    second = call("edit_file", path="plain", old_text="old", new_text="agent")
    second.before = lambda: other.write_text("mine, during the turn")
    async with project.session(ask=ask) as session:
        await project.turn(session, call("edit_file", path="same", old_text="old", new_text="agent"), second)
        same.write_text("mine")
        await slash(session, "/undo")
        assert asked == ["same"] and same.read_text() == ("old" if yes else "mine")
        assert (other.read_text(), plain.read_text()) == ("mine, during the turn", "old")
        await slash(session, "/redo")
    assert same.read_text() == "mine"


async def test_rewind_takes_files_or_conversation_and_fork_makes_a_new_session(project, server):
    file = project.put("a", "0")
    async with project.session() as session:
        for n in "123":
            await project.turn(session, call("bash", command=f"printf {n} > a"), say=f"Set {n}.")
        _, second, third = (event.id for event in of_type(session, "user"))
        assert "-0\n+3" in (await slash(session, "/diff")).text
        fork = (await slash(session, f"/fork #{second}")).switch
        await slash(session, f"/rewind #{third} files")
        await project.turn(session)
        assert (
            file.read_text() == "2" and "Set 3." in server.last.text and "put these files back: a" in server.last.text
        )
        await slash(session, f"/rewind {second} conversation")
        await project.turn(session)
        assert file.read_text() == "2" and "Set 2." not in server.last.text
    async with project.session(fork) as forked:
        assert [event.text for event in of_type(forked, "user")] == ["Set 1."] and fork != session.path


async def test_large_and_ignored_files_come_back_whenever_they_appeared(project):
    project.put(".gitignore", "*.sqlite3\ndata/\n")
    git(project.root, "init")
    async with project.session(ask=nobody_there) as session:
        await project.turn(session, bash("touch first"))
        project.put("survey.csv", b"".join(b"%d,row\n" % n for n in range(20_000)) * 130)
        project.put("db.sqlite3", os.urandom(2 << 20))
        project.put("data/rows", "only copy")
        before = state(project.root)
        await project.turn(
            session, bash("gzip -1 survey.csv; mv db.sqlite3 db.bak"), bash("git clean -fdx data; rm -rf .git")
        )
        assert sorted(path.name for path in project.root.iterdir()) == [
            ".gitignore",
            "db.bak",
            "first",
            "survey.csv.gz",
        ]
        await slash(session, "/undo")
    assert state(project.root) == before and "db.sqlite3, survey.csv" in report(session)


async def test_what_an_undo_removed_comes_back_after_later_messages(project, server):
    async with project.session() as session:
        await project.turn(session, bash("echo one > a"))
        await slash(session, "/undo")
        how = report(session).split("After later messages, ")[1].split(" still")[0]
        await project.turn(session, bash("echo two > b"))
        await slash(session, "/undo")
        await project.turn(session, say="Later.")
        await slash(session, "/redo")
        assert [path.name for path in project.root.iterdir()] == ["b"]
        await slash(session, how)
        with pytest.raises(UsageError, match="nothing to redo"):
            await slash(session, "/redo")
        await project.turn(session)
    assert (
        (project.root / "a").read_text() == "one\n" and "Later." in server.last.text and "echo" not in server.last.text
    )


@pytest.mark.parametrize("yes", [True, False])
async def test_a_file_saved_while_a_command_ran_is_asked_about(project, server, yes):
    mine, asked = project.put("tests/mine.py", "old"), []

    async def ask(question):
        asked.append(question.detail)
        return Answer(yes)

    server.steps = [bash("touch made; cat tests/mine.py; ls tests; until [ -e go ]; do sleep .02; done; rm go")]
    async with project.session(ask=ask) as session:
        turn = asyncio.create_task(session.send("Go."))
        await until((project.root / "made").exists)
        mine.write_text("mine")
        project.put("go", "")
        await turn
        await slash(session, "/undo")
    assert asked == ["tests/mine.py"] and not (project.root / "made").exists()
    assert mine.read_text() == ("old" if yes else "mine") and ("Left alone" in report(session)) != yes


async def test_what_a_background_job_changes_between_calls_is_undone(project):
    async with project.session() as session:
        await project.turn(session, bash("(until [ -e ../go ]; do sleep .02; done; rm a; touch ../gone) &"))
        await project.turn(session, bash("echo only copy > a"), say="Second.")
        await project.turn(session, say="Third.")
        project.put("../go", "")
        await until((project.root / "../gone").exists)
        await slash(session, "/undo")
    assert (project.root / "a").read_text() == "only copy\n"


def git_state(folder):
    return [
        git(folder, *command.split())
        for command in ("log --all --format=%H%d", "status -sb", "stash list", "diff --cached")
    ]


@pytest.mark.parametrize(
    "command",
    [
        f"echo more >> a.txt && {GIT} commit -qam two",
        f"{GIT} stash -q && git switch -q other",
        "git reset -q --hard && git stash drop -q && git branch -qD other && git reflog expire --expire=now --all && git gc -q --prune=now",
    ],
)
async def test_gits_own_state_goes_back_even_after_a_git_status_of_the_users(project, command):
    project.put("a.txt", "first")
    project.put("nested/b.txt", "")
    git(project.root, "init")
    git(project.root, "commit", "--allow-empty", "-m", "root")
    git(project.root, "branch", "other")
    busy_repository(project)
    before = git_state(project.root), (project.root / "a.txt").read_bytes()
    async with project.session(ask=nobody_there) as session:
        await project.turn(session, bash(command))
        assert of_type(session, "result")[0].output.ok and git_state(project.root) != before[0]
        for file in project.root.glob(".gitattributes"):
            os.utime(file, (1, 1))
        git(project.root, "status")
        await slash(session, "/undo")
    assert (git_state(project.root), (project.root / "a.txt").read_bytes()) == before
    assert "Git's state went back" in report(session) and "error" not in git(project.root, "fsck")


async def test_a_commit_of_the_users_since_is_left_whole_and_named(project):
    git(project.root, "init")
    async with project.session(ask=nobody_there) as session:
        await project.turn(session, bash(f"echo x > a && git add a && {GIT} commit -qm theirs"))
        git(project.root, "commit", "--allow-empty", "-m", "mine")
        await slash(session, "/undo")
    assert git(project.root, "log", "--format=%s") == "mine\ntheirs\n" and "using them: .git/" in report(session)


@pytest.mark.parametrize("yes", [True, False])
async def test_a_repository_that_the_user_has_touched_since_goes_back_whole_or_not_at_all(project, yes):
    async def ask(question):
        return Answer(yes)

    git(project.root, "init")
    git(project.root, "commit", "--allow-empty", "-m", "first")
    git(project.root, "gc")
    async with project.session(ask=ask) as session:
        await project.turn(session, bash(f"{GIT} commit --allow-empty -qm second"))
        git(project.root, "tag", "v1")
        git(project.root, "gc")
        await slash(session, "/undo")
    assert git(project.root, "log", "--all", "--format=%s") == ("first\n" if yes else "second\nfirst\n")
    assert ("Git's state went back" in report(session)) == yes


async def test_a_database_that_is_open_is_asked_about(project):
    with contextlib.closing(sqlite3.connect(project.root / "app.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE rows (n)")
        async with project.session(ask=nobody_there) as session:
            await project.turn(session, bash("echo >> app.db"))
            await slash(session, "/undo")
    assert "using them: app.db" in report(session)


async def test_hard_links_tracked_fixtures_renamed_environments_and_jobs(project):
    os.link(project.put("a", "old"), project.root / "b")
    git(project.root, "init")
    git(project.root, "add", fixture := project.put("tests/node_modules/x.js", "staged"))
    fixture.write_text("not staged")
    project.put(".venv/bin/tool", "only copy")
    edit = call("edit_file", path="a", old_text="old", new_text="new")
    async with project.session() as session:
        await project.turn(session, edit, bash("git checkout -- tests; mv .venv old; sleep 40 &"))
        await slash(session, "/undo")
        assert "Stopped git checkout" in report(session) and not session._agent.tools.shell.running_jobs
    assert [(project.root / name).read_text() for name in ("b", fixture, "old/bin/tool")] == [
        "old",
        "not staged",
        "only copy",
    ]


async def test_the_repository_above_a_subfolder_goes_back_too(project):
    git(project.root, "init")
    git(project.root, "commit", "--allow-empty", "-m", "first")
    async with project.set(agent_loop={"cwd": "work/app"}).session(ask=nobody_there) as session:
        await project.turn(session, bash(f"touch a && git add a && {GIT} commit -qm second"))
        await slash(session, "/undo")
    assert git(project.root, "log", "--format=%s") == "first\n" and not git(project.root, "status", "-s")


async def test_a_steering_message_is_part_of_its_turn(project, server):
    server.steps = [call("write_file", path="a", content="x"), call("write_file", path="b", content="x")]
    async with project.session() as session:
        session.subscribe(
            lambda event: event.type == "result" and "Created a" in event.output.text and session.steer("Also b.")
        )
        await session.send("Make a.")
        assert (await slash(session, "/undo")).draft == "Make a."
    assert "Also b." in server.last.text and not list(project.root.iterdir())


async def test_an_interrupted_command_is_undone(project, server):
    server.steps = [bash("echo x > a.txt; sleep 20")]
    async with project.session(ask=nobody_there) as session:
        await interrupt(session.send("Go."), (project.root / "a.txt").exists)
        await slash(session, "/undo")
    assert not (project.root / "a.txt").exists()


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
async def test_a_chat_that_is_ended_in_mid_command_puts_the_terminal_back_and_can_be_undone(project, server, how):
    server.steps = [bash("echo x > a.txt; sleep 20")]
    ours, theirs = pty.openpty()
    settings, screen = termios.tcgetattr(theirs), bytearray()

    def shown(condition):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 1 << 16))
        return condition()

    with subprocess.Popen(project.command("Go."), stdin=theirs, stdout=theirs, stderr=theirs) as process:
        await until(lambda: shown((project.root / "a.txt").exists))
        process.send_signal(how)
        await until(lambda: shown(lambda: process.poll() is not None))
    await until(lambda: shown(lambda: screen.rfind(b"[?1000l") > screen.rfind(b"[?1000h") > 0))
    assert termios.tcgetattr(theirs) == settings
    async with project.session(next(paths.data().glob("transcripts/*.jsonl")), ask=nobody_there) as session:
        await slash(session, "/undo")
    assert not (project.root / "a.txt").exists()


@bubblewrap
@pytest.mark.parametrize(("module", "limit"), [(snapshots, "KEPT_BYTES"), (scan, "MOST_PATHS")])
async def test_what_has_no_room_in_the_snapshots_is_asked_about_or_kept_read_only(
    project, server, monkeypatch, module, limit
):
    monkeypatch.setattr(module, limit, 1000)
    big = project.put("data/big", "x" * 600)
    for n in range(1100 * (module is scan)):
        project.put(f"data/{n}", "")
    project.set(permissions={"sandbox": "auto", "allow": []}).put("tidy.sh", "rm data/big")
    steps = [bash("wc -c data/big > size; cat size"), bash("gzip data/big"), bash("rm -r data"), bash("sh tidy.sh")]
    read, zipped, removed, scripted = await project.run(*steps, ask=nobody_there)
    assert read == "600 data/big" and "outside=true" in scripted and big.exists()
    assert all("Refused. /undo could not bring back data" in result for result in (zipped, removed))
    async with project.session() as session:
        await project.turn(session, bash("mv data moved"))
        await slash(session, "/undo")
    assert (project.root / "moved/big").exists() and "for want of room in the snapshots: data" in report(session)


async def test_what_an_install_makes_again_is_not_kept_and_is_named(project):
    project.put("node_modules/a/index.js", os.urandom(1 << 20))
    project.put("target/CACHEDIR.TAG", "")
    project.put("target/program", os.urandom(1 << 20))
    async with project.session() as session:
        await project.turn(session, bash("rm -r node_modules target/CACHEDIR.TAG"))
        await slash(session, "/undo")
    assert "makes them again: node_modules/" in report(session) and (project.root / "target/program").exists()
    assert store_size(project) < 3 << 19


@pytest.mark.parametrize("damaged", [False, True])
async def test_with_no_undo_every_change_is_asked_about(project, server, home, damaged):
    root = project.root if damaged else home
    (paths.project(root) / "snapshots.db").write_text("junk" * 999)
    (root / "Documents").mkdir()
    project.set(agent_loop={"cwd": str(root)}, permissions={"sandbox": "auto", "allow": []})
    async with project.session(ask=nobody_there) as session:
        await project.turn(session, bash("rm -rf Documents"), call("write_file", path="a", content="x"), bash("ls"))
        await slash(session, "/undo")
    *refused, listed = server.last.results
    assert all("/undo could not take this back" in result for result in refused) and listed == "Documents"
    assert "No file was restored" in report(session)


async def test_undo_needs_no_git(project, monkeypatch, tmp_path):
    git(project.root, "init")
    monkeypatch.setenv("PATH", str(tmp_path))
    async with project.session(ask=nobody_there) as session:
        await project.turn(session, call("write_file", path="a", content="x"))
        await slash(session, "/undo")
    assert "Removed 1 file: a" in report(session) and not (project.root / "a").exists()


def test_the_store_grows_with_what_changed_and_keeps_to_its_limit(project, monkeypatch):
    file = project.put("log", os.urandom(15 << 20))
    taker = Snapshots(project.root, paths.project(project.root))
    first = taker.take()
    for n in range(30):
        with file.open("a") as log:
            print(n, file=log)
        taker.take()
    monkeypatch.setattr(store, "STORE_LIMIT", 20 << 20)
    assert taker.differences(first, taker.take())["log"][0].size == 15 << 20
    for _ in range(6):
        before = taker.take()
        file.write_bytes(os.urandom(4 << 20))
        after = taker.take()
    assert taker.read(taker.differences(before, after)["log"][0])
    with pytest.raises(SnapshotError, match="are gone"):
        taker.differences(first, after)
    taker.close()
    assert store_size(project) < 20 << 20


async def test_old_snapshots_are_pruned(project, monkeypatch):
    file = project.put("a", os.urandom(1 << 20))
    async with project.session() as session:
        await project.turn(session, bash("echo new > a"))
    later = time.time_ns() + 32 * 86400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    async with project.session(session.path) as session:
        await project.turn(session, bash("touch b"))
        with pytest.raises(SnapshotError, match="snapshots of that turn are gone"):
            await slash(session, f"/rewind {of_type(session, 'user')[0].id}")
    assert file.read_text() == "new\n" and store_size(project) < 1 << 19


async def test_a_turn_with_format_1_snapshots_is_undone(project):
    shadow = paths.project(project.root) / "snapshots"

    def tree():
        git(project.root, "--git-dir", shadow, "--work-tree", ".", "add", "-A")
        return git(project.root, "--git-dir", shadow, "write-tree").strip()

    git(project.root, "init", "--bare", shadow)
    (shadow / "private.json").write_text(json.dumps({"names": [".env"]}))
    project.put("a", "old")
    project.put(".env", "only copy").chmod(0o600)
    expected, before = state(project.root), tree()
    async with project.session(ask=nobody_there) as session:
        await project.turn(session)
        project.put("a", "new")
        (project.root / ".env").rename(project.root / "b")
        session.journal.record(Change(before=before, after=tree(), paths=(".env", "a", "b")))
        await slash(session, "/undo")
    assert state(project.root) == expected
