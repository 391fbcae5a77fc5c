import asyncio
import contextlib
import json
import os
import pty
import random
import resource
import select
import signal
import sqlite3
import subprocess
import sys
import termios
import time

import pytest

from helpers import (
    forbid_observing,
    git,
    interrupt,
    lines_with,
    of_type,
    only_permits,
    read_tree,
    running,
    slash,
    until,
)
from pleat.config import paths
from pleat.errors import PleatError, UsageError
from pleat.history.storage import restoring, scan, snapshots, store
from pleat.history.storage.layout import Layout
from pleat.history.storage.snapshots import Snapshots
from pleat.history.storage.store import SnapshotError
from pleat.transcript.answers import Answer, decline_unasked
from pleat.transcript.events import Change
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call

bubblewrap = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
GIT = "git -c user.name=A -c user.email=a@example.com"


pytestmark = pytest.mark.usefixtures("method")


def bash(command):
    return call("bash", command=command)


def report(session):
    return of_type(session, "rewind")[-1].text


def store_size(project):
    return sum(file.stat().st_size for file in paths.ensure_project_folder(project.root).glob("snapshots.db*"))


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


@pytest.mark.slow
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
        assert state(project.root) == before
        assert session.path.stat().st_size > size
    async with project.session(session.path) as session:
        await slash(session, "/redo")
        assert state(project.root) == after
        assert of_type(session, "user")[-1].text == "Second."
        await slash(session, "/undo")
        await project.turn(session, say="Third.")
    assert state(project.root) == before
    assert "Second." not in server.last.text
    assert "First." in server.last.text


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
        assert file.read_text() == "theirs"
        assert "+theirs" in (await slash(session, "/diff")).text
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
        assert asked == ["same"]
        assert same.read_text() == ("old" if yes else "mine")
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
        await slash(session, f"/rewind #{third} files")
        await project.turn(session)
        assert file.read_text() == "2"
        assert "Set 3." in server.last.text
        assert "Restored 1 file: a." in server.last.text
        await slash(session, f"/rewind {second} conversation")
        await project.turn(session)
        assert file.read_text() == "2"
        assert "Set 2." not in server.last.text
        original, last = session.path, of_type(session, "user")[-1]
        await slash(session, f"/fork #{last.id}")
        assert [event.text for event in of_type(session, "user")] == ["Set 1."]
        assert session.path != original


@pytest.mark.slow
async def test_large_and_ignored_files_come_back_whenever_they_appeared(project):
    project.put(".gitignore", "*.sqlite3\ndata/\n")
    git(project.root, "init")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("touch first"))
        project.put("survey.csv", b"".join(b"%d,row\n" % n for n in range(20_000)) * 130)
        project.put("db.sqlite3", os.urandom(2 << 20))
        project.put("data/rows", "only copy")
        before = state(project.root)
        await project.turn(
            session, bash("gzip -1 survey.csv; mv db.sqlite3 db.bak"), bash("git clean -fdx data; rm -rf .git")
        )
        assert not (project.root / ".git/HEAD").exists()
        assert sorted(path.name for path in project.root.iterdir()) == [
            ".git",  # The sandbox guards its config and its hooks.
            ".gitignore",
            "db.bak",
            "first",
            "survey.csv.gz",
        ]
        await slash(session, "/undo")
    assert state(project.root) == before
    assert "db.sqlite3, survey.csv" in report(session)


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
    assert (project.root / "a").read_text() == "one\n"
    assert "Later." in server.last.text
    assert "echo" not in server.last.text


async def test_a_file_saved_while_a_command_ran_is_left_or_else_listed_and_redone(project, server, method):
    mine = project.put("tests/mine.py", "old")
    server.steps = [bash("touch made; cat tests/mine.py; until [ -e ../signals/go ]; do sleep .02; done")]
    async with project.session(ask=decline_unasked) as session:
        turn = asyncio.create_task(session.send("Go."))
        await until((project.root / "made").exists)
        mine.write_text("mine")
        project.put("../signals/go", "")
        await turn
        await slash(session, "/undo")
        assert not (project.root / "made").exists()
        assert mine.read_text() == ("mine" if method == "observed" else "old")
        assert ("tests/mine.py" in report(session)) == (method == "snapshots")
        assert ("mine.py" in server.last.results[0]) == (method == "snapshots")
        await slash(session, "/redo")
    assert mine.read_text() == "mine"


async def test_what_a_background_job_changes_between_calls_is_undone_or_else_starts_unticked(project, method):
    async with project.session(ask=decline_unasked) as session:
        await project.turn(
            session, bash("(until [ -e ../signals/go ]; do sleep .02; done; rm a; touch ../signals/gone) &")
        )
        await project.turn(session, bash("echo only copy > a"), say="Second.")
        await project.turn(session, say="Third.")
        project.put("../signals/go", "")
        await until((project.root / "../signals/gone").exists)
        await slash(session, "/undo")
    assert (project.root / "a").exists() == (method == "observed")
    assert ("Left alone" in report(session)) == (method == "snapshots")


@pytest.mark.slow
@pytest.mark.parametrize("yes", [True, False])
@pytest.mark.parametrize("migration", ["{python} migrate.py app.db", "{python} migrate.py"])
async def test_a_database_and_its_journals_go_back_together(project, migration, yes):
    def leave_a_journal(statement):
        script = f"import os, sqlite3; d = sqlite3.connect('app.db'); d.executescript({statement!r}); os._exit(0)"
        subprocess.run([sys.executable, "-c", script], cwd=project.root, check=True)

    async def ask(question):
        (item,) = question.options
        assert item.startswith("restore app.db, app.db-wal, app.db-shm (")
        assert not question.ticked
        return Answer(yes)

    with contextlib.closing(sqlite3.connect(project.root / "app.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE old (n)")
    project.put(
        "migrate.py", "import sqlite3; d = sqlite3.connect('app.db'); d.execute('CREATE TABLE new (n)'); d.close()"
    )
    async with project.session(ask=ask) as session:
        await project.turn(session, bash(migration.format(python=sys.executable)))
        leave_a_journal("INSERT INTO new VALUES (1); CREATE TABLE served (n)")
        await slash(session, "/undo")
    with contextlib.closing(sqlite3.connect(project.root / "app.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
    assert tables == (["old"] if yes else ["old", "new", "served"])


@pytest.mark.slow
async def test_a_full_disk_fails_the_undo_and_removes_nothing(project, server):
    project.put("a.csv", b"row\n" * (1 << 20))
    server.steps = [bash("gzip a.csv")]
    await project.invoke("-p", "Compress it.")
    no_large_files = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))  # noqa: E731
    undo = project.command("--continue", "-p", "/undo")
    failed = subprocess.run(undo, input="", capture_output=True, text=True, preexec_fn=no_large_files)
    assert failed.returncode == 1
    assert lines_with(failed.stderr, "not restore", "a.csv", "File too large")
    assert [path.name for path in project.root.iterdir()] == ["a.csv.gz"]
    assert (await project.invoke("--continue", "-p", "/undo")).exit_code == 0
    assert [path.name for path in project.root.iterdir()] == ["a.csv"]


async def test_all_that_a_command_did_is_one_list_and_any_item_can_be_left_out(project):
    project.put("package.json", "{}")
    project.put("install", "echo 1 >> package.json; mkdir lib; for n in $(seq 30); do touch lib/$n; done")
    asked, answers = [], [Answer(False, cancels=True), Answer(True, ticked=(0, 2))]

    async def ask(question):
        asked.append(question)
        return answers.pop(0)

    async with project.session(ask=ask) as session:
        await project.turn(session, bash("sh install; touch log"))
        with pytest.raises(UsageError, match="Nothing was taken back"):
            await slash(session, "/undo")
        await slash(session, "/undo")
    assert asked[0] == asked[1]
    assert asked[0].ticked == (0, 1, 2)
    assert asked[0].options == ("remove lib/ (30 files)", "remove log", "restore package.json")
    assert sorted(path.name for path in project.root.iterdir()) == ["install", "log", "package.json"]
    assert (project.root / "package.json").read_text() == "{}"
    assert "Left out: log." in report(session)


@pytest.mark.parametrize("command", ["cp data.csv copy", "gzip data.csv"])
async def test_the_only_good_copy_is_not_removed_while_its_file_stays(project, command):
    project.put("data.csv", "good")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(f"{command}; echo bad > data.csv"))
        project.put("data.csv", "mine")
        before = state(project.root)
        await slash(session, "/undo")
    assert state(project.root) == before


async def test_a_file_of_the_users_in_a_folders_place_is_left(project):
    project.put("config/a", "old")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("rm -r config"))
        project.put("config", "mine")
        await slash(session, "/undo")
    assert (project.root / "config").read_text() == "mine"


async def test_links_that_the_agent_made_are_parted_again(project, monkeypatch):
    monkeypatch.setattr(snapshots, "KEPT_BYTES", 100_000)
    for name, size in (("a", 1), ("b", 2), ("big", 1 << 20)):
        os.utime(project.put(name, os.urandom(size)), (1, 1))
    before = state(project.root)
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("ln -f a b"), bash("mv big moved"))
        after = state(project.root)
        await slash(session, "/undo")
        assert state(project.root) == before
        await slash(session, "/redo")
    assert state(project.root) == after


async def test_a_file_saved_while_the_list_is_open_is_left(project):
    async def ask(question):
        project.put("a", "mine")
        return Answer(True)

    async with project.session(ask=ask) as session:
        await project.turn(session, bash("echo x > a"))
        await slash(session, "/undo")
    assert (project.root / "a").read_text() == "mine"


@pytest.mark.slow
async def test_an_edit_by_hand_after_a_kill_is_left(project, server, method):
    """The observer outlives Pleat, and records the end. With snapshots, nobody does."""
    project.set(permissions={"sandbox": "auto" if method == "observed" else "off"})
    server.steps = [bash("echo x > a.txt; echo x > b.txt; sleep 20")]
    with subprocess.Popen(project.command("-p", "Go."), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        await until((project.root / "b.txt").exists)
        await asyncio.sleep(0.05)
        process.kill()
    await until(lambda: not running(f'"root": "{project.root}"'))
    project.put("a.txt", "mine")
    done = await project.invoke("--continue", "-p", "/undo")
    left = {path.name: path.read_text() for path in project.root.iterdir()}
    assert left == ({"a.txt": "mine"} if method == "observed" else {"a.txt": "mine", "b.txt": "x\n"})
    assert "Left alone: a.txt" in done.stderr


async def test_a_database_that_is_open_is_asked_about(project):
    with contextlib.closing(sqlite3.connect(project.root / "app.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE rows (n)")
        async with project.session(ask=decline_unasked) as session:
            await project.turn(session, bash("echo >> app.db"))
            await slash(session, "/undo")
    assert "Left alone: app.db" in report(session)


async def test_hard_links_tracked_fixtures_renamed_environments_and_jobs(project):
    os.link(project.put("a", "old"), project.root / "b")
    git(project.root, "init")
    git(project.root, "add", fixture := project.put("tests/node_modules/x.js", "staged"))
    fixture.write_text("not staged")
    project.put(".venv/bin/tool", "only copy")
    project.put(".venv/pyvenv.cfg", "")
    project.put("tests/node_modules/.package-lock.json", "")
    edit = call("edit_file", path="a", old_text="old", new_text="new")
    async with project.session() as session:
        await project.turn(session, edit, bash("git checkout -- tests; mv .venv old; sleep 40 &"))
        await slash(session, "/undo")
        assert "Stopped git checkout" in report(session)
        assert not session._agent.tools.shell.running_jobs
    assert [(project.root / name).read_text() for name in ("b", fixture, ".venv/bin/tool")] == [
        "old",
        "not staged",
        "only copy",
    ]


async def test_a_steering_message_is_part_of_its_turn(project, server):
    server.steps = [call("write_file", path="a", content="x"), call("write_file", path="b", content="x")]
    async with project.session() as session:
        session.subscribe(
            lambda event: event.type == "result" and "Created a" in event.output.text and session.steer("Also b.")
        )
        await session.send("Make a.")
        assert (await slash(session, "/undo")).draft == "Make a.\n\nAlso b."
    assert "Also b." in server.last.text
    assert not list(project.root.iterdir())


async def test_an_interrupted_command_is_undone(project, server):
    server.steps = [bash("echo x > a.txt; sleep 20")]
    async with project.session(ask=decline_unasked) as session:
        await interrupt(session.send("Go."), (project.root / "a.txt").exists)
        await slash(session, "/undo")
    assert not (project.root / "a.txt").exists()


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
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
    await until(lambda: not running(str(project.file)))  # The session ends just after its client.
    async with project.session(
        next(paths.get_data_folder().glob("transcripts/*.jsonl")), ask=decline_unasked
    ) as session:
        await slash(session, "/undo")
    assert not (project.root / "a.txt").exists()


@bubblewrap
@pytest.mark.parametrize(("module", "limit"), [(snapshots, "KEPT_BYTES"), (scan, "MOST_PATHS")])
async def test_unobserved_what_has_no_room_in_the_snapshots_is_read_only(project, server, monkeypatch, module, limit):
    forbid_observing(monkeypatch)
    monkeypatch.setattr(module, limit, 1000)
    big = project.put("data/big", "x" * 600)
    for n in range(1100 * (module is scan)):
        project.put(f"data/{n}", "")
    steps = bash("wc -c data/big > size; cat size"), bash("gzip data/big"), call("bash", command="true", outside=True)
    read, zipped, outside = await project.run(*steps, ask=decline_unasked)
    assert read.startswith("600 data/big")
    assert lines_with(zipped, "read-only", "no undo", ": data")
    assert "If this overwrites data" in outside
    assert big.exists()
    async with project.session(ask=only_permits) as session:
        await project.turn(session, call("bash", command="mv data moved; echo >> moved/big", outside=True))
        await slash(session, "/undo")
    assert (project.root / "moved/big").exists()
    assert lines_with(report(session), "not restore", "snapshots", ": data")


@pytest.mark.parametrize("command", ["rm -rf experiments", "sh tidy.sh"])
async def test_a_file_with_no_room_is_kept_through_its_removal_whatever_its_folder_is_called(
    project, monkeypatch, command, method
):
    project.set(permissions={"sandbox": "auto" if method == "observed" else "off"})
    monkeypatch.setattr(snapshots, "KEPT_BYTES", 100_000)
    project.put("experiments/out/checkpoint.pt", os.urandom(1 << 20))
    project.put("experiments/.venv/notes", "mine")
    project.put("tidy.sh", "rm -r experiments")
    before = state(project.root)
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("touch a; rm a"), bash(command))
        assert not (project.root / "experiments").exists()
        assert "take up room" in of_type(session, "notice")[0].text
        await slash(session, "/undo")
    assert state(project.root) == before
    assert store_size(project) < 1 << 19
    assert (project.root / "experiments/out/checkpoint.pt").stat().st_nlink == 1


@bubblewrap
async def test_big_data_does_not_hinder_work_that_cannot_harm_it(project, monkeypatch):
    monkeypatch.setattr(snapshots, "KEPT_BYTES", 400_000)
    for n in range(1500):
        project.put(f"images/{n}.png", os.urandom(500))
    project.put(".gitignore", "images/")
    project.put("src/app.py", "x = 1\n" * 2000)
    git(project.root, "init")
    git(project.root, "add", ".")
    steps = [
        call("write_file", path="new.py", content="y = 2\n" * 500),
        bash(f"echo y >> new.py && echo z >> src/app.py && git add -A && {GIT} commit -qm first && ls images | wc -l"),
    ]
    results = await project.set(permissions={"sandbox": "auto", "allow": []}).run(*steps, ask=decline_unasked)
    assert results[1].startswith("1500\n")
    assert git(project.root, "log", "--format=%s") == "first\n"


async def test_installs_and_caches_come_back_too(project):
    project.put("node_modules/a/index.js", os.urandom(1 << 20))
    project.put("node_modules/.package-lock.json", "")
    project.put("target/CACHEDIR.TAG", "")
    project.put("target/program", os.urandom(1 << 20))
    before = state(project.root)
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("rm -r node_modules target/CACHEDIR.TAG; echo >> target/program"))
        await slash(session, "/undo")
    assert state(project.root) == before


@pytest.mark.parametrize("damaged", [False, True])
async def test_with_no_undo_every_change_is_asked_about(project, server, home, damaged):
    root = project.root if damaged else home
    (paths.ensure_project_folder(root) / "snapshots.db").write_text("junk" * 999)
    (root / "Documents").mkdir()
    project.set(agent_loop={"cwd": str(root)}, permissions={"sandbox": "auto", "allow": []})
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("rm -rf Documents"), call("write_file", path="a", content="x"), bash("ls"))
        await slash(session, "/undo")
    *refused, listed = server.last.results
    assert all(lines_with(result, "refused", "/undo could not") for result in refused)
    assert listed == "Documents"
    assert "No file was restored" in report(session)


async def test_undo_needs_no_git(project, monkeypatch, tmp_path):
    git(project.root, "init")
    monkeypatch.setenv("PATH", str(tmp_path))
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, call("write_file", path="a", content="x"))
        await slash(session, "/undo")
    assert "Removed 1 file: a" in report(session)
    assert not (project.root / "a").exists()


@pytest.mark.slow
def test_the_store_grows_with_what_changed_and_keeps_to_its_limit(project, monkeypatch):
    file = project.put("log", random.Random(0).randbytes(15 << 20))
    taker = Snapshots(Layout(project.root), paths.ensure_project_folder(project.root))
    first = taker.take_whole()
    for n in range(30):
        with file.open("a") as log:
            print(n, file=log)
        taker.take_whole()
    monkeypatch.setattr(store, "STORE_LIMIT", 20 << 20)
    assert taker.find_differences(first, taker.take_whole())["log"][0].size == 15 << 20
    for _ in range(6):
        before = taker.take_whole()
        file.write_bytes(os.urandom(4 << 20))
        after = taker.take_whole()
    assert taker.read(taker.find_differences(before, after)["log"][0])
    with pytest.raises(SnapshotError, match="are gone"):
        taker.find_differences(first, after)
    taker.close()
    assert store_size(project) < 20 << 20


def test_a_file_whose_lines_shift_is_stored_about_once(project):
    dice = random.Random(0)  # The size of the chunk that each version stores anew depends on the content.
    lines = [dice.randbytes(50).hex().encode() + b"\n" for _ in range(100_000)]
    taker = Snapshots(Layout(project.root), paths.ensure_project_folder(project.root))
    for first in range(11):
        project.put("rows.csv", b"".join(lines[first:]))
        taker.take_whole()
    taker.close()
    assert store_size(project) < 12_500_000


def test_a_large_file_that_format_2_cut_evenly_is_the_same_version(project, monkeypatch):
    data = os.urandom(1 << 20)
    taker = Snapshots(Layout(project.root), paths.ensure_project_folder(project.root))
    with monkeypatch.context() as as_released:
        as_released.setattr(store, "_cut_into_chunks", lambda file: iter(lambda: file.read(128 << 10), b""))
        project.put("big", data)
        first = taker.take_whole()
    project.put("big", data)
    assert not taker.find_differences(first, taker.take_whole())
    assert taker.read(taker.read_versions(first, ["big"])["big"]) == data


async def test_old_snapshots_are_pruned(project, monkeypatch):
    file = project.put("a", os.urandom(1 << 20))
    async with project.session() as session:
        await project.turn(session, bash("echo new > a"))
    later = time.time_ns() + 32 * 86400 * 10**9
    monkeypatch.setattr(time, "time_ns", lambda: later)
    async with project.session(session.path) as session:
        await project.turn(session, bash("touch b"))
        with pytest.raises(SnapshotError, match=r"Snapshots.*\bgone\b"):
            await slash(session, f"/rewind {of_type(session, 'user')[0].id}")
    assert file.read_text() == "new\n"
    assert store_size(project) < 1 << 19


async def test_a_turn_with_format_1_snapshots_is_undone(project):
    shadow = paths.ensure_project_folder(project.root) / "snapshots"

    def tree():
        git(project.root, "--git-dir", shadow, "--work-tree", ".", "add", "-A")
        return git(project.root, "--git-dir", shadow, "write-tree").strip()

    git(project.root, "init", "--bare", shadow)
    (shadow / "private.json").write_text(json.dumps({"names": [".env"]}))
    project.put("a", "old")
    project.put(".env", "only copy").chmod(0o600)
    expected, before = state(project.root), tree()
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session)
        project.put("a", "new")
        (project.root / ".env").rename(project.root / "b")
        session.journal.record(Change(before=before, after=tree(), paths=(".env", "a", "b")))
        await slash(session, "/undo")
    assert state(project.root) == expected


async def test_what_an_earlier_turns_job_still_writes_starts_unticked(project, method):
    log = project.root / "job.log"
    async with project.session(ask=only_permits) as session:
        await project.turn(session, call("bash", command="(while :; do date >> job.log; sleep 0.05; done) &"))
        await until(log.exists)
        await project.turn(session, call("bash", command="true; touch a"), call("bash", command="sleep 0.2; touch b"))
        await asyncio.sleep(0.2)
        before = log.read_text()
        await session.command("/undo")
        assert log.read_text().startswith(before)
        assert not (project.root / "a").exists()


@pytest.mark.parametrize("removal", ["rm -r data", "rm data/b", "true"])
@pytest.mark.parametrize("by_a_tool", [False, True])
async def test_each_name_of_a_hard_linked_file_gets_its_content_back(project, by_a_tool, removal):
    os.link(project.put("data/a", "old"), project.root / "data/b")
    edit = call("edit_file", path="data/b", old_text="old", new_text="new") if by_a_tool else bash("echo new > data/b")
    async with project.session() as session:
        await project.turn(session, edit, bash(removal))
        await slash(session, "/undo")
    assert [(project.root / "data" / name).read_text() for name in "ab"] == ["old", "old"]


@pytest.mark.parametrize("mark", ["skip-worktree", "assume-unchanged"])
async def test_a_mark_that_hides_a_private_edit_from_git_comes_back(project, mark):
    git(project.root, "init")
    git(project.root, "add", project.put("settings.ini", "shared"))
    git(project.root, "update-index", f"--{mark}", "settings.ini")
    before = git(project.root, "ls-files", "-v")
    async with project.session() as session:
        await project.turn(session, bash(f"git update-index --no-{mark} settings.ini"))
        assert git(project.root, "ls-files", "-v") != before
        await slash(session, "/undo")
    assert git(project.root, "ls-files", "-v") == before


async def test_git_ignores_what_a_killed_undo_leaves_and_the_next_one_removes_it(project, monkeypatch):
    project.put(".gitignore", "local/\n")
    project.put("local/key", "private")
    git(project.root, "init")
    async with project.session() as session:
        await project.turn(session, bash("rm -r local"))
        with monkeypatch.context() as killed:
            killed.setattr("pleat.history.storage.restoring._Restorer._swap_in", None)
            killed.setattr("pleat.history.storage.restoring._remove_drafts", lambda _: None)
            with pytest.raises(TypeError):
                await slash(session, "/undo")
        assert any(path.is_file() and path.read_text() == "private" for path in project.root.glob(".pleat*/*"))
        assert git(project.root, "status", "--porcelain") == "?? .gitignore\n"
        await slash(session, "/undo")
    assert sorted(path.name for path in project.root.iterdir()) == [".git", ".gitignore", "local"]


@pytest.mark.parametrize("error", [PermissionError, SystemError], ids=["failed", "killed"])
async def test_a_redo_also_takes_back_an_earlier_try_that_stopped_half_way(project, monkeypatch, error):
    project.put("a.txt", "old")
    project.put("b.txt", "old")
    before = read_tree(project.root)
    put_file = restoring._put_file

    def put_only_the_first(path, *rest):
        if path.name != "a.txt":
            raise error
        put_file(path, *rest)

    async with project.session() as session:
        await project.turn(session, bash("echo new | tee a.txt b.txt"))
        after = read_tree(project.root)
        with monkeypatch.context() as broken, pytest.raises((PleatError, error)):
            broken.setattr(restoring, "_put_file", put_only_the_first)
            await slash(session, "/undo")
    assert read_tree(project.root) not in (before, after)
    async with project.session(session.path) as session:
        await slash(session, "/undo")
        assert read_tree(project.root) == before
        await slash(session, "/redo")
    assert read_tree(project.root) == after


async def test_an_undo_in_a_fork_brings_back_no_turn_that_was_undone(project, server):
    project.put("old.txt", "mine")
    before = read_tree(project.root)
    async with project.session() as session:
        await project.turn(session, bash("echo 1 > one.txt"))
        await project.turn(session, bash("rm old.txt; echo 2 > two.txt"), say="Drop the zebra.")
        await slash(session, "/undo")
        await slash(session, "/fork")
        await project.turn(session, call("recall", query="zebra"))
        assert "undone" in server.last.results[-1]
        await slash(session, "/undo")
        await slash(session, "/undo")
    assert read_tree(project.root) == before


async def test_a_redo_that_leaves_every_file_alone_says_so(project):
    project.put("a.txt", "old")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("echo new > a.txt"))
        await slash(session, "/undo")
        project.put("a.txt", "mine")
        await slash(session, "/redo")
    assert report(session).startswith("Only the conversation is back.")
    assert (project.root / "a.txt").read_text() == "mine"


@pytest.mark.parametrize("then", ["mv a b", "rm a", "printf 0 > a"])
async def test_a_rewind_keeps_the_users_edit_of_a_file_that_a_later_turn_did_away_with(project, then):
    file = project.put("a", "0")
    async with project.session() as session:
        await project.turn(session, call("bash", command="printf 1 > a"))
        file.write_text("1, and mine")
        await project.turn(session, call("bash", command=then))
        await slash(session, f"/rewind #{of_type(session, 'user')[0].id} both")
        assert "only as far as your own edit: a." in of_type(session, "rewind")[-1].text
    assert {path.name: path.read_text() for path in project.root.iterdir()} == {"a": "1, and mine"}


async def test_a_stash_that_stays_holds_no_other_file_back(project):
    edited = project.put("a", "old")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    edited.write_text("unfinished")
    untracked = project.put("b", "mine")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, call("bash", command="git -c user.name=A -c user.email=a@example.com stash -u"))
        edited.write_text("later")
        await slash(session, "/undo")
    assert (edited.read_text(), untracked.read_text()) == ("later", "mine")
    assert git(project.root, "show", "stash@{0}:a") == "unfinished"
