"""Tools find their home in the sandbox, and the real one never changes."""

import pytest

from helpers import lines_with
from pleat.transcript.answers import decline_unasked
from pleat_tools.sandbox import overlays
from pleat_tools.sandbox.home import layer as layers
from pleat_tools.sandbox.namespace import Namespace
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call

pytestmark = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
FILES = [
    ".cache/tool/index", ".tool/versions/1", "go/pkg/mod/a", "go/src/mine/main.go", "Documents/letter", ".profile",
    ".config/fish/config.fish", ".oh-my-zsh/custom/a.zsh", ".files/bashrc", "code/other/main.py", ".cargo/env",
    ".worktrees/other/.git", ".files/git/config", ".local/share/chezmoi/dot_bashrc",
]  # fmt: skip


@pytest.fixture(autouse=True)
def lived_in(project, home):
    project.set(permissions={"sandbox": "auto"})
    for name in FILES:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("mine")
    (home / ".bashrc").symlink_to(".files/bashrc")
    (home / ".config/git").symlink_to("../.files/git")
    yield
    found = (path for path in home.rglob("*") if "pleat" not in path.parts and path.is_file())
    assert {str(path.relative_to(home)): path.read_text() for path in found} == dict.fromkeys(
        [*FILES, ".bashrc"], "mine"
    )


def bash(*commands):
    return [call("bash", command=command) for command in commands]


async def test_a_tool_that_nobody_has_heard_of_finds_its_files_and_keeps_more_for_this_project(project):
    write = "cd; mkdir -p .new .config/new && for f in .cache/tool/index .tool/2 .new/a .config/new/a go/pkg/b; do echo +1 >> $f; done"
    read = "cat ~/.cache/tool/index ~/.tool/versions/1 ~/.new/a 2>&1"
    await project.run(*bash(write), ask=decline_unasked)
    again, by_tool = await project.run(*bash(read), call("read_file", path="~/.new/a"), ask=decline_unasked)
    assert again == "mine+1\nmine+1"
    assert by_tool == "+1"
    (elsewhere,) = await project.set(agent_loop={"cwd": "elsewhere"}).run(*bash(read), ask=decline_unasked)
    assert elsewhere.startswith("minemine")
    assert "No such file" in elsewhere


@pytest.mark.parametrize(
    "name",
    [
        *("Documents/letter", "Documents/new", "code/other/main.py", "go/src/mine/main.go", "report.txt"),
        *(".profile", ".bashrc", ".zshrc", ".config/fish/config.fish", ".oh-my-zsh/custom/a.zsh"),
        *(".cargo/env", ".worktrees/other/new", ".config/git/new", ".local/share/chezmoi/dot_bashrc", "go/new"),
    ],
)
async def test_a_write_to_the_users_own_files_fails_aloud(project, name):
    told, after = await project.run(*bash(f"echo changed >> ~/{name}", f"cat ~/{name}"), ask=decline_unasked)
    assert "Read-only file system" in told
    assert "permissions.writable" in told
    assert "changed" not in after


async def test_a_start_up_file_that_is_a_link_cannot_be_replaced_either(project):
    told, after = await project.run(*bash("sed -i s/mine/changed/ ~/.bashrc", "cat ~/.bashrc"), ask=decline_unasked)
    assert lines_with(told, "~/.bashrc", "outside", "not kept")
    assert after == "mine"


async def test_what_is_moved_to_the_home_is_not_lost(project):
    project.put("data.db", "the only copy")
    told, kept = await project.run(*bash("mv data.db ~/backup.db", "cat $TMPDIR/not-kept/backup.db"))
    assert "$TMPDIR/not-kept" in told
    assert kept == "the only copy"


@pytest.mark.parametrize("job", ["true", "sleep 30 &"])
async def test_commands_see_what_the_user_does_meanwhile_and_no_credential_that_has_gone(project, home, job):
    (home / ".pypirc").write_text("a login")
    look = "cat ~/.tool/new ~/.tool/kept ~/.pypirc 2>/dev/null; true"
    async with project.session() as session:
        await project.turn(session, *bash(job, f"echo old > ~/.tool/kept; {look}"))
        for name in ("new", "kept"):
            (home / ".tool" / name).write_text(f"{name} ")
        (home / ".pypirc").unlink()
        await project.turn(session, *bash(look))
    for name in ("new", "kept"):
        (home / ".tool" / name).unlink()
    assert project.server.last.results[-1].strip() == "new kept"


async def test_a_cache_on_another_disk_is_moved_and_a_cleared_one_comes_back(project, home, tmp_path):
    (tmp_path / "disk").mkdir()
    (home / ".gradle").symlink_to(tmp_path / "disk")
    command = "mkdir -p $GRADLE_USER_HOME/a ~/.tool/b && git --version >/dev/null && echo ok"
    async with project.session() as session:
        for _ in range(2):
            await project.turn(session, *bash(command))
            overlays.remove(session.sandbox.workspace.scratch)
    assert project.server.last.results == ["ok", "ok"]


async def test_a_files_own_mode_is_not_blamed_on_the_sandbox(project):
    project.put("run.sh", "true")
    assert "outside=true" not in (await project.run(*bash("./run.sh")))[0]


async def test_two_sessions_never_share_a_layer_and_clean_waits_for_both(project):
    async with project.session() as first, project.session() as second:
        for session, word in ((first, "one"), (second, "two")):
            await project.turn(
                session, *bash(f"echo {word} >> ~/.tool/a; head -c 3000000 /dev/zero > ~/.tool/b; cat ~/.tool/a")
            )
            assert project.server.last.results[0].startswith(f"{word}\n[")
        assert "is using its caches" in (await project.invoke("clean")).stderr
    assert lines_with((await project.invoke("doctor")).stdout, " 5 MB", "sandbox")
    assert (await project.invoke("clean")).stdout == "Removed 5 MB.\n"
    assert "No such file" in (await project.run(*bash("cat ~/.tool/a")))[0]


async def test_a_layer_past_its_cap_is_read_only_and_then_starts_afresh(project, monkeypatch):
    monkeypatch.setattr(layers, "CAP", 1 << 20)
    filled, refused = await project.run(
        *bash("head -c 40000000 /dev/zero > ~/.tool/big; sync ~/.tool/big", "touch ~/.tool/a")
    )
    assert "caches are full" in filled
    assert "Read-only" in refused
    assert (await project.run(*bash("touch ~/.tool/a; ls ~/.tool")))[0].startswith("a\nversions\n[")


async def test_with_no_overlay_variables_move_the_caches(project, monkeypatch):
    def refuse(*_):
        raise OSError("This kernel has none.")

    monkeypatch.setattr(Namespace, "mount_overlay", refuse)
    moved, real = await project.run(
        *bash("mkdir -p $XDG_CACHE_HOME/a $GOPATH $GRADLE_USER_HOME && echo ok", "touch ~/.tool/a")
    )
    assert moved == "ok"
    assert "Read-only" in real
