import os
import time

import pytest

from helpers import git, of_type, slash
from pleat import folders
from pleat.errors import UsageError
from pleat.safety import snapshots
from pleat.safety.permissions import Answer, nobody_there
from server import call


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
async def test_undo_and_redo_are_exact_and_never_write_the_users_git(project, server, prepare):
    for name in ("a.txt", "nested/b.txt", "dir/汉 字.txt", "run.sh", ".env"):
        project.put(name, "old\r\n")
    project.put(".gitignore", ".env\n")
    (project.root / "run.sh").chmod(0o755)
    (project.root / "link").symlink_to("a.txt")
    prepare(project)
    before = state(project.root)
    shell = "echo x >> nested/b.txt; rm -r dir run.sh link; echo file > dir; mkdir -p new/deep; touch new/deep/c"
    steps = [call("write_file", path=name, content="new") for name in ("a.txt", ".env")]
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
        with pytest.raises(UsageError, match="nothing to redo"):
            await slash(session, "/redo")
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
    server.routes["HELP"] = [call("write_file", path="a", content="theirs")]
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
    time.sleep(0.05)
    async with project.session() as session:
        await project.turn(session, call("bash", command="mv .env env.old; mv data kept"))
        await slash(session, "/undo")
    assert (secret.read_text(), secret.stat().st_mode & 0o777) == ("only copy", 0o600)
    assert (project.root / "kept/rows").exists() and not (project.root / "env.old").exists()


@pytest.mark.parametrize("yes", [True, False])
async def test_the_users_other_files_are_left_and_the_same_one_is_asked_about(project, yes):
    same, other, plain = (project.put(name, "old") for name in ("same", "other", "plain"))
    asked = []

    async def ask(question):
        asked.append(question.detail)
        return Answer(yes)

    second = call("write_file", path="plain", content="agent")
    second.before = lambda: other.write_text("mine, during the turn")
    async with project.session(ask=ask) as session:
        await project.turn(session, call("write_file", path="same", content="agent"), second)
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
        assert "-0\n\\ No newline at end of file\n+3" in (await slash(session, "/diff")).text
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


async def test_an_undo_never_deletes_what_was_only_ignored_or_skipped(project):
    secret, big = project.put(".env", "keep"), project.put("big", "")
    os.truncate(big, 30 << 20)
    project.put(".gitignore", ".env\n")
    time.sleep(0.05)
    async with project.session() as session:
        await project.turn(session, call("bash", command="echo > .gitignore; echo small > big"))
        await slash(session, "/undo")
    assert secret.read_text() == "keep" and big.exists() and (project.root / ".gitignore").read_text() == ".env\n"


async def test_a_huge_folder_is_skipped_and_said(project):
    for n in range(300):
        os.truncate(project.put(f"src/data/{n}", ""), 18 << 20)
    file = project.put("src/a.py", "old")
    async with project.session() as session:
        await project.turn(session, call("bash", command="echo new > src/a.py"))
        assert "leaves out src/data (past the limit of 500 MB" in of_type(session, "notice")[0].text
        await slash(session, "/undo")
    assert file.read_text() == "old" and (project.root / "src/data/7").exists()


async def test_the_home_folder_gets_no_snapshots_and_says_so(project, home):
    async with project.set(agent_loop={"cwd": str(home)}).session() as session:
        await project.turn(session, call("write_file", path="a", content="x"))
    assert "home folder" in of_type(session, "notice")[0].text and (home / "a").exists()


async def test_it_works_with_no_git(project, monkeypatch, tmp_path):
    git(project.root, "init")
    monkeypatch.setenv("PATH", str(tmp_path))
    async with project.session(ask=nobody_there) as session:
        await project.turn(session, call("write_file", path="a", content="x"))
    assert "git is not installed" in of_type(session, "notice")[0].text and (project.root / "a").exists()


async def test_old_snapshots_are_pruned(project, monkeypatch):
    file = project.put("a", "old")
    async with project.session() as session:
        await project.turn(session, call("write_file", path="a", content="new"))
        store = folders.project(project.root) / "snapshots"
        for path in store.rglob("*"):
            os.utime(path, (0, 0))
        monkeypatch.setattr(snapshots, "KEEP_DAYS", -1)
        session.bench.snapshots.prune()
        with pytest.raises(Exception, match="snapshots of that turn are gone"):
            await slash(session, "/undo")
    assert file.read_text() == "new"
