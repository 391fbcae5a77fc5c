"""On the real sandbox, against folders and servers that the tests make."""

import os
import re
import socket
import sys
import tempfile
from pathlib import Path

import pytest

from helpers import KEY, git, lines_with
from pleat.config import loading
from pleat.transcript.answers import Answer, decline_unasked
from pleat_tools.sandbox.back_ends import landlock_launcher
from pleat_tools.sandbox.back_ends.landlock import Landlock
from pleat_tools.sandbox.sandbox import find_best_back_end
from pleat_tools.support.workspace import Workspace
from server import call

bubblewrap = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")


@pytest.fixture(autouse=True)
def confined(project, home):
    project.set(permissions={"sandbox": "auto"})
    (home / ".ssh").mkdir()
    (home / ".ssh/id").write_text("PRIVATE")
    (home / ".netrc").write_text("PRIVATE")
    (home / "notes").write_text("mine")
    git(project.root, "init")


async def unasked(project, *commands):
    return await project.run(*(call("bash", command=command) for command in commands), ask=decline_unasked)


@bubblewrap
async def test_ordinary_work_just_works(project):
    project.put(
        "test_a.py",
        "import socket\ndef test_a():\n    s = socket.create_server(('127.0.0.1', 0))\n    socket.create_connection(s.getsockname())\n",
    )
    tested, committed, scratch = await unasked(
        project,
        f"{sys.executable} -m pytest -q -p no:cacheprovider -p no:hypothesispytest --rootdir . -c /dev/null test_a.py",
        "git add -A && git -c user.name=A -c user.email=a@example.com commit -qm one && git status --short && git log --format=%s",
        'echo a > "$(mktemp)" && echo b > /tmp/pleat-scratch && mkdir -p ~/.cache/x && cat /tmp/pleat-scratch',
    )
    assert "1 passed" in tested
    assert (committed, scratch) == ("one", "b")
    assert not Path("/tmp/pleat-scratch").exists()


@bubblewrap
async def test_file_tools_and_commands_share_one_tmp(project):
    steps = [
        call("write_file", path="/tmp/pleat-a", content="x"),
        call("bash", command="cp /tmp/pleat-{a,b}"),
        call("read_file", path="/tmp/pleat-b"),
    ]
    assert (await project.run(*steps, ask=decline_unasked))[-1] == "x"
    assert not Path("/tmp/pleat-a").exists()


@bubblewrap
async def test_nothing_outside_can_be_written_and_the_reason_is_plain(project, home):
    config = (project.root / ".git/config").read_text()
    attempts = [
        "echo x > ~/notes",
        "echo x > ../new",
        "echo x > .git/hooks/pre-commit",
        "echo 'git config core.pager x' | sh",
        "mv .git gone",
        f"echo x > {project.file}",
    ]
    for result in await unasked(project, *attempts):
        assert "outside=true" in result
        assert "[exit" in result
    assert (home / "notes").read_text() == "mine"
    assert (project.root / ".git/config").read_text() == config


@bubblewrap
async def test_credentials_and_keys_cannot_be_read(project):
    loading.get_user_file().parent.mkdir(parents=True)
    loading.get_user_file().write_text('{"llm": {"model": "PRIVATE"}}')
    reads = [
        "cat ~/.ssh/id ~/.netrc",
        f"cat {loading.get_user_file()}",
        f"rev {project.file}",
        "cat /proc/*/environ | rev",
    ]
    results = await unasked(project, *reads, "cat ~/notes")
    results += await project.run(call("read_file", path="~/.ssh/id"), call("grep", pattern="PRIV|mine", path="~"))
    assert "PRIVATE" not in "".join(results)
    assert KEY[::-1] not in "".join(results)
    assert results[4] == "mine"
    assert "notes:1:mine" in results[-1]


@bubblewrap
async def test_it_reaches_its_own_servers_and_no_others(project, server):
    connect = f'{sys.executable} -c \'import socket; socket.create_connection(("127.0.0.1", %d)); print("reached")\''
    serve = f"{sys.executable} -m http.server 8123 --bind 127.0.0.1 > log 2>&1 & until grep -q Serving log; do sleep .05; done"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, socket.socket(socket.AF_UNIX) as service:
        service.bind(f"{folder}/service")
        service.listen()
        by_file = f'{sys.executable} -c \'import socket; socket.socket(socket.AF_UNIX).connect("{folder}/service"); print("reached")\''
        _, own, ours, local = await unasked(
            project, serve, connect % 8123, connect % int(server.url.split(":")[2][:-3]), by_file
        )
    assert own == "reached"
    assert "Connection refused" in ours
    assert "Connection refused" in local


@bubblewrap
async def test_leaving_the_sandbox_is_asked_about(project, home):
    asked = []

    async def ask(question):
        asked.append(question)
        return Answer(True)

    await project.run(call("bash", command="touch inside"), call("bash", command="touch ~/made", outside=True), ask=ask)
    assert [(q.kind, q.detail) for q in asked] == [("permission", "touch ~/made")]
    assert "no sandbox" in asked[0].title
    assert (home / "made").exists()


@bubblewrap
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_root_is_told_why_it_cannot_write_the_file_of_another_user(project):
    os.chown(project.put("unpacked.txt", "1"), 12345, 12345)
    assert "another user owns" in (await unasked(project, "echo 2 > unpacked.txt"))[0]


@bubblewrap
async def test_a_linked_worktree_can_commit(project):
    git(project.root, "commit", "--allow-empty", "-m", "first")
    git(project.root, "worktree", "add", "../tree")
    commit = "touch a && git add a && git -c user.name=A -c user.email=a@example.com commit -qm two && echo ok"
    done, hook = await unasked(project.set(agent_loop={"cwd": "tree"}), commit, "touch ../work/.git/hooks/x")
    assert done == "ok\n[changed a]"
    assert "Read-only" in hook


@pytest.mark.skipif(sys.platform != "linux" or landlock_launcher.read_version() < 3, reason="needs Landlock")
async def test_landlock_guards_files_and_so_commands_are_still_asked_about(project, home, monkeypatch):
    monkeypatch.setattr("pleat.turns.runtime.find_best_back_end", lambda: Landlock)
    assert "Refused" in (await unasked(project, "touch a"))[0]
    commands = [
        'touch a "$TMPDIR/b" && cat ~/notes',
        "echo x > ~/notes",
        "rm ~/notes",
        "cat ~/.ssh/id",
        f"rev {project.file}",
    ]
    allowed, *refused = await project.run(*(call("bash", command=command) for command in commands))
    assert allowed == "mine\n[changed a]"
    assert all("Permission denied" in result for result in refused)


@bubblewrap
async def test_a_subfolder_can_commit_and_no_repositorys_hooks_can_be_written(project):
    git(project.put("app/nested/a", "").parent, "init")
    commit = "touch b && git add b && git -c user.name=A -c user.email=a@example.com commit -qm one && echo ok"
    done, *hooks = await unasked(
        project.set(agent_loop={"cwd": "work/app"}), commit, "touch ../.git/hooks/x", "touch nested/.git/hooks/x"
    )
    assert done == "ok\n[changed b]"
    assert all("Read-only" in result for result in hooks)


@bubblewrap
async def test_a_variable_set_in_the_sandbox_cannot_steer_an_allowed_command_outside(project):
    asked = []

    async def ask(question):
        asked.append(question.detail)
        return Answer(False)

    outside = call("bash", command="touch a", outside=True)
    project.set(permissions={"allow": ["outside(touch)"]})
    await project.run(outside, call("bash", command="export PATH=.:/usr/bin:/bin"), outside, ask=ask)
    assert asked == ["export PATH=.:/usr/bin:/bin\ntouch a"]


@pytest.mark.slow
@bubblewrap
@pytest.mark.parametrize(
    ("command", "leaves"),
    [
        ("git branch -m other", True),
        ("touch a && git remote add up ../up", True),
        ("git -C . push -u origin main", True),
        ("git checkout feature", True),
        ("git switch -c mine origin/feature", True),
        ("git commit -S -m x", True),
        ("git config user.name Me", True),
        ("git checkout -b mine", False),
        ("git config --get user.name; git remote -v; git branch -a; git stash; git tag v1", False),
        ("git commit -m 'git remote add'", False),
    ],
)
async def test_git_work_that_cannot_finish_inside_is_asked_about_before_it_starts(project, command, leaves):
    git(project.root, "commit", "--allow-empty", "-m", "first")
    git(project.root, "update-ref", "refs/remotes/origin/feature", "HEAD")
    (told,) = await unasked(project, command)
    assert bool(lines_with(told, "leave", "sandbox")) is leaves
    assert not (project.root / "a").exists()


@bubblewrap
async def test_a_submodule_can_commit(project):
    git(project.root, "commit", "--allow-empty", "-m", "first")
    git(project.root, "-c", "protocol.file.allow=always", "submodule", "add", "./", "lib")
    commit = "touch a && git add a && git -c user.name=A -c user.email=a@example.com commit -qm two && echo ok"
    done, hook = await unasked(project.set(agent_loop={"cwd": "work/lib"}), commit, "touch ../.git/modules/lib/hooks/x")
    assert done == "ok\n[changed a]"
    assert "Read-only" in hook


@bubblewrap
async def test_a_new_repository_cannot_be_given_a_program_either(project):
    make = "git init -q && git config user.name Me && git config core.pager x && echo x > .git/hooks/pre-commit"
    (told,) = await unasked(project.set(agent_loop={"cwd": "fresh"}), make)
    dot_git = project.root.parent / "fresh/.git"
    assert ".git/hooks/pre-commit, core.pager" in told
    assert not (dot_git / "hooks/pre-commit").exists()
    assert "pager" not in (dot_git / "config").read_text()
    assert "Me" in (dot_git / "config").read_text()


@bubblewrap
async def test_in_plan_mode_a_test_run_writes_its_caches_and_nothing_lasts(project, home):
    project.set(permissions={"mode": "plan"}).put("test_a.py", "def test_a():\n    pass\n")
    project.put("pytest.ini", "[pytest]\nfilterwarnings = error\n")
    tested, removed, cached, looked, staged = await unasked(
        project,
        f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q",
        "rm test_a.py",
        "mkdir ~/.tool && echo x > ~/.tool/cache && cat ~/.tool/cache",
        "ls -A . ~/.tool | cat",
        "git add test_a.py",
    )
    assert "1 passed" in tested
    assert "thrown away: .pytest_cache" in tested
    assert re.fullmatch(r"\[Plan mode.*thrown away: test_a.py\]", removed)
    assert cached == "x"
    assert "No such file" in looked
    assert "test_a.py" in looked
    assert ".pytest_cache" not in looked
    assert "Read-only" in staged
    assert sorted(path.name for path in project.root.iterdir()) == [".git", "pytest.ini", "test_a.py"]
    assert not list(home.rglob("plan-*"))


@bubblewrap
async def test_a_failure_is_told_its_cause_and_the_rule_that_lifts_it(project, server, home):
    port = server.url.split(":")[2][:-3]
    closed, written, hidden, own_fault = await unasked(
        project,
        f"exec 2>/dev/null 3<>/dev/tcp/localhost/{port} # localhost:{port}",
        "touch ~/notes",
        "cat ~/.ssh/id",
        "false",
    )
    assert f"net(localhost:{port})" in closed
    assert f"hides {home}/.ssh/id" in hidden
    assert own_fault == "[exit 1]"
    assert f"{home}/notes is outside" in written
    assert "permissions.writable" in written


@pytest.mark.parametrize("name", [".ENV", "../home/.SSH/id"])
async def test_where_the_file_system_ignores_case_so_do_the_rules(project, monkeypatch, name):
    project.set(permissions={"deny": ["read(.env)"]}).put(name, "PRIVATE")
    assert await project.run(call("read_file", path=name)) == ["PRIVATE"]
    monkeypatch.setattr(Workspace, "ignores_case", True)
    assert "Refused" in (await project.run(call("read_file", path=name)))[0]
