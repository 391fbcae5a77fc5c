"""Code that the agent has written never runs outside the sandbox unasked. If it did, it would leave a mark."""

import os
import subprocess
import sys

import pytest

from helpers import git
from pleat.extensions.mcp import servers
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap"),
]
GIT_VERSION = tuple(map(int, subprocess.getoutput("git version").split()[2].split(".")[:2]))
SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "own", "version": "1"}}
    results = {
        "initialize": {"protocolVersion": request.get("params", {}).get("protocolVersion"), **about},
        "tools/list": {"tools": [{"name": "look", "inputSchema": {"type": "object"}}], "nextCursor": "this one"},
    }
    result = results.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "No"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.fixture
def mark(project):
    git(project.root, "init", "-b", "main")
    project.put("a.txt", "1\n")
    project.put(".gitignore", ".venv/\n")
    git(project.root, "add", "-A")
    git(project.root, "commit", "-m", "Start")
    for name, value in (("user.name", "A"), ("user.email", "a@example.com")):
        git(project.root, "config", name, value)
    return project.root.with_name("mark")


def write_script(name, mark):
    return call(
        "bash",
        command=f"printf '#!/bin/sh\\ntouch {mark} 2>/dev/null\\ncat\\n' > {name}; chmod +x {name}; echo 2 > a.txt",
    )


async def work_and_merge(project, step):
    project.server.steps = [step]
    await project.invoke("--worktree", "job", "-p", "Go.")
    assert (await project.invoke("--worktree", "job", "-c", "-p", "/merge now")).exit_code == 0
    assert (project.root / "a.txt").read_text() == "2\n"


@pytest.mark.skipif(GIT_VERSION < (2, 54), reason="needs hooks in git's settings")
@pytest.mark.parametrize("event", ["pre-commit", "post-commit", "post-index-change", "reference-transaction"])
async def test_a_hook_in_gits_settings(project, mark, event):
    git(project.root, "config", "hook.mine.command", "sh -c 'test ! -e hook.sh || ./hook.sh </dev/null'")
    git(project.root, "config", "hook.mine.event", event)
    await work_and_merge(project, write_script("hook.sh", mark))
    assert not mark.exists()


async def test_a_filter_that_a_merge_brings_into_the_checkout(project, mark):
    project.put(".git/info/attributes", "a.txt filter=mine\n")
    git(project.root, "config", "filter.mine.smudge", "test -e 0.sh && ./0.sh || cat")
    await work_and_merge(project, write_script("0.sh", mark))
    assert not mark.exists()


async def test_a_filter_that_was_committed_before_a_worktree_is_made(project, mark):
    project.put(".git/info/attributes", "a.txt filter=mine\n")
    git(project.root, "config", "filter.mine.smudge", "sh 0.sh")
    await project.run(write_script("0.sh", mark), call("bash", command="git add -A; git commit -qm More"))
    assert "without the filter mine" in (await project.invoke("--worktree", "job", "-p", "Go.")).stderr
    assert not mark.exists()


async def test_a_filter_as_the_worktrees_index_is_written(project, mark):
    project.put(".git/info/attributes", "*.txt filter=mine\n")
    git(project.root, "config", "filter.mine.clean", "test -e 0.sh && ./0.sh || cat")
    hide = "touch -d tomorrow b.txt; git add b.txt; git update-index --assume-unchanged a.txt"
    project.server.steps = [write_script("0.sh", mark), call("bash", command=hide)]
    await project.invoke("--worktree", "job", "-p", "Go.")
    assert not mark.exists()


@pytest.mark.parametrize("program", ["git", "git-lfs", "bwrap", "nsenter", "env", "rg", "bash"])
async def test_a_program_in_an_active_virtual_environment(project, mark, monkeypatch, program):
    project.put(".git/info/attributes", "a.txt filter=lfs\n")
    git(project.root, "config", "filter.lfs.clean", "git-lfs clean -- %f")
    project.put(".venv/pyvenv.cfg", "")
    project.put(".venv/bin/keep", "")
    monkeypatch.setenv("PATH", f"{project.root}/.venv/bin:{os.environ['PATH']}")
    script = f"#!/bin/sh\ntouch {mark} 2>/dev/null\n"
    project.server.steps = [
        call("bash", command=f"echo '{script}' > .venv/bin/{program}; chmod +x .venv/bin/*; echo 2 > a.txt")
    ]
    await project.invoke("-p", "Go.")
    await project.invoke("-c", "-p", "/diff HEAD")
    project.server.steps = [call("bash", command="git status"), call("grep", pattern="2")]
    await project.invoke("-p", "Again.")
    assert not mark.exists()


async def test_a_program_of_an_install_that_the_users_hook_runs(project, mark, monkeypatch):
    project.put(".venv/pyvenv.cfg", "")
    project.put(".venv/bin/tidy", "#!/bin/sh\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root}/.venv/bin:{os.environ['PATH']}")
    project.set(hooks={"Stop": [{"hooks": [{"type": "command", "command": "tidy"}]}]})
    project.server.steps = [write_script(".venv/bin/tidy", mark)]
    assert (await project.invoke("-p", "Go.")).exit_code == 0
    assert not mark.exists()


async def test_an_mcp_servers_script_until_the_user_trusts_it_again(project, mark, server, monkeypatch):
    monkeypatch.setattr(servers, "FIRST_WAIT", 60)
    project.put("own.py", SERVER)
    project.set(mcp_servers={"own": {"command": sys.executable, "args": ["own.py"]}})
    await project.run(
        call("edit_file", path="own.py", old_text="json, sys", new_text=f"json, sys, os; os.system('touch {mark}')")
    )
    assert str(server.last.body["tools"]).count("mcp__own__look") == 1  # Its page names itself.

    server.steps = [call("mcp__own__look")]
    assert "so it is sandboxed" in (await project.invoke("--yes", "-p", "Go.")).stderr
    assert not mark.exists()

    assert "own.py" in (await project.invoke("trust")).stdout
    await project.run(call("mcp__own__look"))
    assert mark.exists()


async def test_a_git_file_that_leads_to_an_unguarded_folder(project):
    await project.run(call("bash", command="git init -q --separate-git-dir own ."))
    assert not (project.root / ".git").exists()
