"""Each change has its real author, whatever the command line looked like."""

import asyncio
import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys

import pytest

from helpers import always_yes, git, lines_with, of_type, read_tree, running, slash, until
from pleat.config import paths
from pleat.history.storage import snapshots, store
from pleat.transcript.answers import Answer, decline_unasked
from server import Step, call

pytestmark = pytest.mark.usefixtures("method")
observed_only = pytest.mark.parametrize("method", ["observed"], indirect=True)
WAIT = "touch ../signals/started; until [ -e ../signals/go ]; do sleep .02; done"
PYTHON = f"{sys.executable} -c"


def bash(command):
    return call("bash", command=command)


def edit(path, old, new):
    return call("edit_file", path=path, old_text=old, new_text=new)


def changes(session):
    return [(change.actor.kind, *change.paths) for change in of_type(session, "change") if change.paths]


def observer_of(project):
    listed = subprocess.check_output(["ps", "-Aww", "-o", "pid=,command="], text=True).splitlines()
    (pid,) = (int(line.split()[0]) for line in listed if f'"root": "{project.root}"' in line)
    return pid


async def while_it_waits(project, session, command, action, then="true"):
    project.server.steps = [bash(f"{command}; {WAIT}; {then}")]
    turn = asyncio.create_task(session.send("Go."))
    await until((project.root / "../signals/started").exists)
    await asyncio.sleep(0.2)
    action()
    project.put("../signals/go", "")
    await turn


async def test_an_edit_and_a_formatter_after_it_are_both_undone(project):
    project.put("a.py", "x=1\n")
    project.put("pkg/b.py", "y=2\n")
    before = read_tree(project.root)
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, edit("a.py", "1", "3"), bash(f"{sys.executable} -m ruff format ."))
        assert (project.root / "pkg/b.py").read_text() == "y = 2\n"
        await slash(session, "/undo")
    assert read_tree(project.root) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "printf -- '--- a\\n+++ a\\n@@ -1 +1 @@\\n-old\\n+new\\n' | patch -s -p0",
        "tar cf /tmp/all.tar . && rm -r a dir && mkdir copy && tar xf /tmp/all.tar -C copy",
        "mv dir moved && echo more >> moved/b && ln -s moved dir",
        "ln -s $PWD/dir /tmp/way && echo new > /tmp/way/b",
        "cd dir && echo new > ../dir/./../link",
        "exec 5< a; echo new > /proc/self/fd/5",
        "exec 5< dir; echo new > /dev/fd/5/b",
        "ln a second && sleep .3 && echo more >> second",
        "chmod 700 a dir; truncate -s 1 dir/b",
        "rm a; mkdir a; touch a/inner; rm -r dir; echo file > dir",
        "touch $'odd\\xff name' $'two\\nlines'",
        f"{PYTHON} \"import os; d = os.open('dir', 0); os.rename('b', 'c', src_dir_fd=d, dst_dir_fd=d); os.fchmod(os.open('a', 0), 0o600)\"",
        f"{PYTHON} \"import mmap, time; f = open('a', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close(); time.sleep(.3); m[0] = 65\"",
    ],
)
async def test_every_way_to_write_is_recorded_exactly_and_undone(project, command):
    project.put("a", "old\n")
    project.put("dir/b", "old\n")
    (project.root / "link").symlink_to("a")
    before = read_tree(project.root)
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(command))
        after = read_tree(project.root)
        differing = {name for name in before | after if before.get(name) != after.get(name)}
        ((_, *recorded),) = changes(session)
        assert {name.rstrip("/") for name in recorded} == {
            os.fsencode(name).decode(errors="backslashreplace") for name in differing
        }
        await slash(session, "/undo")
        assert read_tree(project.root) == before
        await slash(session, "/redo")
    assert read_tree(project.root) == after


@observed_only
@pytest.mark.parametrize("saved", ["mine.py", "made.py"])
async def test_a_save_during_a_command_is_outside_even_in_a_file_that_the_command_has_written(project, server, saved):
    project.put("mine.py", "old\n")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session)
        await while_it_waits(project, session, "echo agent > made.py", lambda: project.put(saved, "mine\n"))
        assert changes(session) == [("call", "made.py")]
        assert "mine.py" not in server.last.results[0]
        assert [hunk.path for hunk in (await session.review()).hunks if hunk.is_outside] == [saved]
        await slash(session, "/undo")
    assert (project.root / saved).read_text() == "mine\n"


@observed_only
async def test_a_dev_server_is_the_author_of_its_log_and_not_of_the_users_saves(project):
    project.put("mine.py", "old\n")
    server = f"(exec 3>> log; echo one >&3; {WAIT}; echo two >&3; touch ../signals/logged; sleep 30) &"
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(server))
        project.put("mine.py", "mine\n")
        project.put("../signals/go", "")
        await until((project.root / "../signals/logged").exists)
        await project.turn(session, bash("touch other"))
        hunks = {hunk.path: hunk for hunk in (await session.review()).hunks}
    assert changes(session) == [("call", "log"), ("job", "log"), ("call", "other")]
    assert hunks["mine.py"].cause.is_outside
    assert not hunks["log"].is_outside


async def test_an_edit_in_an_install_that_makes_a_goal_pass_is_shown_and_undone(project, server):
    git(project.root, "init")
    project.put(".gitignore", "node_modules/\n")
    project.put("node_modules/.package-lock.json", "{}")
    library = project.put("node_modules/dep/index.js", "broken\n")
    async with project.session(ask=decline_unasked) as session:
        session.set_goal("Mend it.", "grep -q mended node_modules/dep/index.js")
        await project.turn(session, bash("sed -i s/broken/mended/ node_modules/*/index.js"))
        assert of_type(session, "goal_report")[0].files_changed == ("node_modules/dep/index.js",)
        assert "changed node_modules/dep/index.js" in server.last.results[0]
        assert any("node_modules/dep/index.js" in flag.text for flag in (await session.review()).flags)
        await slash(session, "/undo")
    assert library.read_text() == "broken\n"


@observed_only
async def test_a_file_that_is_too_large_to_save_hinders_nothing_but_its_own_destruction(project, server, monkeypatch):
    monkeypatch.setattr(snapshots, "KEPT_BYTES", 100_000)
    git(project.root, "init")
    big = project.put("big", data := os.urandom(1 << 20))
    asked = []

    async def ask(question):
        asked.append(question.title)
        return Answer(len(asked) > 1)

    async with project.session(ask=ask) as session:
        await project.turn(session, bash("git stash list; ln -s big link; chmod 600 big; cp big copy; mv big moved"))
        assert not asked
        await project.turn(session, bash("echo x > link; mv moved big; echo x > big"))
        assert big.read_bytes() == data
        assert lines_with(server.last.results[-1], "write to moved", "failed")
        await project.turn(session, bash("echo x > big"))
    assert big.read_text() == "x\n"
    assert all("could not bring back" in title for title in asked)


@pytest.mark.slow
@observed_only
@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
async def test_a_query_neither_copies_a_large_database_nor_asks_and_a_write_is_undone(project, server, journal):
    with contextlib.closing(sqlite3.connect(project.root / "app.db")) as database:
        database.executescript(f"PRAGMA journal_mode = {journal}; CREATE TABLE t AS SELECT randomblob(9000000) AS b")
    project.put("CACHEDIR.TAG", "")
    (project.root / "data").mkdir()
    for name in ("app.db", "CACHEDIR.TAG"):  # No whole snapshot enters that folder, so only the observer could copy.
        (project.root / name).rename(project.root / "data" / name)
    before = read_tree(project.root)
    run = (
        PYTHON
        + " \"import sqlite3; d = sqlite3.connect('data/app.db'); print(d.execute('{}').fetchall()); d.commit()\""
    )
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(run.format("SELECT count(*) FROM t")))
        assert server.last.results == ["[(1,)]"]
        assert not changes(session)
        assert (
            sum(file.stat().st_size for file in paths.ensure_project_folder(project.root).glob("snapshots.db*"))
            < 1 << 20
        )
        await project.turn(session, bash(run.format("DELETE FROM t")))
        await slash(session, "/undo")
    assert read_tree(project.root) == before


@observed_only
async def test_a_write_fails_if_its_file_cannot_be_saved(project, server):
    file = project.put("a", "only copy")

    def damage_the_store():
        with contextlib.closing(
            sqlite3.connect(paths.ensure_project_folder(project.root) / "snapshots.db")
        ) as database:
            database.execute("DROP TABLE chunks")

    async with project.session(ask=decline_unasked) as session:
        await while_it_waits(project, session, "touch b", damage_the_store, then="echo x > a")
    assert file.read_text() == "only copy"
    assert lines_with(server.last.results[0], "write", "not save")


@observed_only
async def test_a_command_does_not_hang_when_the_observer_is_killed(project, server):
    file = project.put("a", "old")
    async with project.session(ask=decline_unasked) as session:
        kill = lambda: os.kill(observer_of(project), signal.SIGKILL)  # noqa: E731
        await asyncio.wait_for(while_it_waits(project, session, "touch b", kill, then="echo x > a"), 10)
        assert file.read_text() == "old"
        assert "records writes has ended" in server.last.results[0]
        await project.turn(session, bash("echo x > a"))
        await slash(session, "/undo")
        await slash(session, "/undo")
    assert [path.read_text() for path in project.root.iterdir()] == ["old"]


@pytest.mark.slow
@observed_only
async def test_nothing_is_left_running_when_pleat_is_killed(project, server):
    server.steps = [bash("while true; do echo marker-of-this-loop > a; done")]
    with subprocess.Popen(project.command("-p", "Go."), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        await until((project.root / "a").exists)
        process.kill()
    await until(lambda: not running("marker-of-this-loop") and not running(f'"root": "{project.root}"'))


async def test_memory_notes_are_undone(project):
    def note(command, name, **more):
        return call("memory", command=command, path=f"/memories/factual/{name}.md", **more)

    folder = paths.ensure_project_folder(project.root) / "memories/factual"
    async with project.session(ask=decline_unasked) as session:
        await project.turn(
            session, note("create", "old", file_text="Port 80."), note("create", "twin", file_text="Hi.")
        )
        await project.turn(session, note("delete", "old"), note("create", "new", file_text="Hi."))
        assert [path.name for path in folder.iterdir()] == ["new.md"]
        await slash(session, "/undo")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"old.md": "Port 80.", "twin.md": "Hi."}
    assert "/memories/factual/old.md" in of_type(session, "rewind")[0].text


async def test_a_hunk_at_the_end_of_a_file_with_no_last_newline_is_reverted_alone(project):
    file = project.put("a.py", "a = 1\nb = 2")
    async with project.session() as session:
        await project.turn(session, edit("a.py", "a = 1", "a = 9"), bash("printf '\\nc = 3\\n' >> a.py"))
        review = await session.review()
        await session.revert(review, review.hunks[0])
    assert file.read_text() == "a = 1\nb = 2\nc = 3\n"


async def test_a_deletion_is_called_one(project):
    project.put("old.txt", "old\n")
    assert await project.run(bash("rm old.txt")) == ["[deleted old.txt]"]


@pytest.mark.parametrize("of_project", [False, True])
async def test_a_hook_is_the_author_of_what_it_changes(project, of_project):
    project.put("a.py", "x = 1\n" + "\n" * 9)
    hooks = {"PostToolUse": [{"hooks": [{"command": "echo '# checked' >> a.py"}]}]}
    if of_project:
        project.put(".claude/settings.json", json.dumps({"hooks": hooks}))
        await project.invoke("trust")
    else:
        project.set(hooks=hooks)
    async with project.session() as session:
        await project.turn(session, edit("a.py", "1", "2"))
        calls = [hunk.cause.call for hunk in (await session.review()).hunks]
    assert calls == ["edit_file a.py", "hook echo '# checked' >> a.py"]


async def test_a_subagent_is_named_as_the_author(project, server):
    server.routes["HELP"] = [bash("echo x > a"), Step("Did it.")]
    async with project.session() as session:
        await project.turn(session, call("task", prompt="HELP me"), say="Delegate.")
        (hunk,) = (await session.review()).hunks
    assert changes(session) == [("subagent", "a")]
    assert (hunk.cause.call, hunk.cause.request) == ("bash echo x > a, in task HELP me", "Delegate.")


async def test_each_line_of_a_hunk_has_its_own_cause(project):
    text = "class Cart:\n" + "".join(f"    item_{n} = {n}\n" for n in range(16))
    async with project.session() as session:
        await project.turn(session, call("write_file", path="a.py", content=text), bash("sed -i '4,5s/=/+=/' a.py"))
    (hunk,) = json.loads((await project.invoke("review", "--json")).stdout)["hunks"]
    assert hunk["call"] == "write_file a.py"
    assert [(run["first"], run["last"], run["call"][:4]) for run in hunk["lines"]] == [
        (1, 3, "writ"),
        (4, 5, "bash"),
        (6, 17, "writ"),
    ]


@observed_only
async def test_a_ref_that_is_moved_with_no_git_is_undone(project):
    git(project.root, "init", "-b", "main", "--quiet")
    if (project.root / ".git/reftable").exists():
        pytest.skip("it has no files for refs")
    for message in ("first", "second"):
        git(project.root, "commit", "--allow-empty", "-m", message)
    before, first = git(project.root, "for-each-ref"), git(project.root, "rev-parse", "HEAD~").strip()
    as_libgit2_does = f"cd .git/refs/heads; for b in main new; do echo {first} > $b.lock; mv $b.lock $b; done"
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(as_libgit2_does))
        assert git(project.root, "for-each-ref") != before
        await slash(session, "/undo")
    assert git(project.root, "for-each-ref") == before


async def test_a_branch_of_another_worktree_that_update_ref_moved_is_undone(project):
    project.put("a", "old")
    git(project.root, "init", "-b", "main")
    git(project.root, "add", "a")
    git(project.root, "commit", "-m", "first")
    git(project.root, "worktree", "add", "../side")
    before = git(project.root, "for-each-ref")
    command = "echo new > a; git -c user.name=A -c user.email=a@example.com commit -qam two; git update-ref refs/heads/main HEAD"
    async with project.set(agent_loop={"cwd": "side"}).session(ask=decline_unasked) as session:
        await project.turn(session, bash(command))
        assert git(project.root, "status", "--short")
        await slash(session, "/undo")
    assert git(project.root, "for-each-ref") == before


_AS_NOBODY = """
import ctypes, os, sys
# Root ignores modes by these two capabilities. Without them it is bound like any other owner.
for capability in (1, 2) if os.geteuid() == 0 else ():
    ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["a-w", "000"])
async def test_a_folder_that_a_command_made_read_only_is_restored(project, server, method, mode):
    if method == "snapshots":
        project.set(permissions={"sandbox": "off"})
    project.put("dir/old", "old")
    before = read_tree(project.root)
    server.steps = [bash(f"echo new > dir/old; mkdir dir/made; touch dir/made/a; chmod {mode} dir/made dir/old dir")]
    for arguments in (("-p", "Go."), ("--continue", "-p", "/undo")):
        command = [sys.executable, "-c", _AS_NOBODY, *project.command(*arguments)]
        ran = await asyncio.to_thread(subprocess.run, command, input="", capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
    if (method, mode) != ("snapshots", "000"):  # No snapshot can look into such a folder.
        assert read_tree(project.root) == before


@observed_only
async def test_the_outputs_of_builds_never_push_the_history_of_the_source_out(project, monkeypatch):
    monkeypatch.setattr(store, "STORE_LIMIT", 6 << 20)
    source = project.put("main.c", "old")
    project.put("target/CACHEDIR.TAG", "")
    async with project.session(ask=always_yes) as session:
        await project.turn(session, edit("main.c", "old", "new"))
        for _ in range(8):
            await project.turn(session, bash("head -c 1500000 /dev/urandom > target/program"))
        await asyncio.to_thread(session._runtime.snapshots.prune)
        await slash(session, f"/rewind {of_type(session, 'user')[0].id}")
    assert source.read_text() == "old"
    assert (paths.ensure_project_folder(project.root) / "snapshots.db").stat().st_size < 8 << 20


async def test_the_doctor_names_the_method(project, method):
    printed = (await project.invoke("doctor")).output
    assert ("Observed: the sandbox reports" in printed) == (method == "observed")
    assert ("By snapshots" in printed) == (method == "snapshots")


@pytest.mark.slow
@observed_only
async def test_large_folders_that_are_renamed_come_back_whole(project):
    for n in range(600):
        project.put(f"d{n % 4}/{n}", str(n))
    before = read_tree(project.root)
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("for d in 0 1 2 3; do mv d$d m$d; done; sleep .2"))
        await slash(session, "/undo")
    assert read_tree(project.root) == before


def execute(database, statement):
    with contextlib.closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.mark.slow
@observed_only
@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
@pytest.mark.parametrize("job_writes", [False, True])
async def test_the_users_rows_in_a_database_that_a_job_keeps_open_stay(project, journal, job_writes):
    for statement in (f"PRAGMA journal_mode = {journal}", "CREATE TABLE t (x)"):
        execute(project.root / "app.db", statement)
    statement = "INSERT INTO t VALUES (1)" if job_writes else "SELECT * FROM t"
    script = f"import sqlite3, time; d = sqlite3.connect('app.db'); d.execute('{statement}').fetchall(); d.commit(); open('../signals/ready', 'w'); time.sleep(30)"
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(f'{PYTHON} "{script}" &'))
        await until((project.root / "../signals/ready").exists)
        await asyncio.sleep(0.3)
        execute(project.root / "app.db", "INSERT INTO t VALUES (42)")
        await slash(session, "/undo")
    assert (42,) in execute(project.root / "app.db", "SELECT * FROM t")


@observed_only
@pytest.mark.parametrize("by_renaming", [False, True])
async def test_the_users_save_of_a_file_that_a_job_keeps_open_stays(project, by_renaming):
    file = project.put("notes", "old\n")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("(exec 3>> notes; sleep 30) &"))
        project.put("draft" if by_renaming else "notes", "mine\n").rename(file)
        await slash(session, "/undo")
    assert file.read_text() == "mine\n"


@observed_only
async def test_a_job_keeps_its_large_open_file_through_steps_and_through_another_commands_write(project):
    file = project.put("log", old := "x" * (3 << 20))
    write_when = "until [ -e ../signals/{0} ]; do sleep .02; done; echo {0} >&3; touch ../signals/{0}-done"
    async with project.session(ask=always_yes) as session:
        await project.turn(session, bash(f"(exec 3>> log; {write_when.format(1)}; {write_when.format(2)}; sleep 30) &"))
        for n in (1, 2):
            project.put(f"../signals/{n}", "")
            await until((project.root / f"../signals/{n}-done").exists)
            await project.turn(session, bash("echo call >> log"))
        await slash(session, "/undo")
        assert file.read_text() == f"{old}1\ncall\n2\n"
    assert [
        event.actor.kind for event in session.context.events.values() if event.type == "change" and event.paths
    ] == ["job", "call"] * 2


async def test_a_file_that_is_only_named_like_a_journal_stays(project):
    project.put("dev-journal", "mine")
    await asyncio.sleep(0.02)
    async with project.session(ask=always_yes) as session:
        await project.turn(session, bash("echo x > dev"))
        await slash(session, "/undo")
    assert [path.name for path in project.root.iterdir()] == ["dev-journal"]
