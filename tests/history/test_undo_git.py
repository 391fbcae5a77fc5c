import asyncio
import os

import pytest

from helpers import always_yes, git, of_type, only_permits, slash, until
from pleat.transcript.answers import Answer, decline_unasked
from pleat.transcript.events import Change
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call

bubblewrap = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
GIT = "git -c user.name=A -c user.email=a@example.com"


pytestmark = pytest.mark.usefixtures("method")


@pytest.fixture
def repository(project):
    git(project.root, "init", "-b", "main")
    commit(project.root, "first", "a.txt", "old.txt")
    return project.root


def bash(command):
    return call("bash", command=command)


def report(session):
    return of_type(session, "rewind")[-1].text


def commit(folder, message, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(message)
    git(folder, "add", *names or ["."])
    git(folder, "commit", "--allow-empty", "-m", message)


def log(folder, *arguments):
    return git(folder, "log", "--format=%s", *arguments).split()


async def while_it_runs(project, session, command, user_does, then="true"):
    started, go = project.root / "../signals/started", project.root / "../signals/go"
    project.server.steps = [bash(f"{command}; touch {started}; until [ -e {go} ]; do sleep .02; done; {then}")]
    turn = asyncio.create_task(session.send("Go."))
    await until(started.exists)
    user_does()
    await asyncio.sleep(0.05)
    go.touch()
    await turn


def git_state(folder):
    return [
        git(folder, *command.split())
        for command in ("log --all --format=%H%d", "status", "stash list", "diff --cached")
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        f"echo more >> a.txt && {GIT} commit -qam two",
        f"{GIT} stash -q && git switch -q other",
        f"git switch -qc feature && {GIT} commit -qm two && git branch -m other feature-2 && git tag v1",
        f"{GIT} commit -q --amend -m again && git checkout -q --detach",
        f"{GIT} commit -qm two && git switch -q other && echo clash > a.txt && git add . && {GIT} commit -qm clash && ! {GIT} merge -q -",
        f"{GIT} commit -qm two && git switch -q other && echo clash > a.txt && git add . && {GIT} commit -qm clash && ! {GIT} rebase -q -",
        "rm -rf .git && git init -q && git add .",
        "git diff --cached -R | git apply --index",
        "git reset -q --hard && git stash drop -q && git branch -qD other && git reflog expire --expire=now --all && git gc -q --prune=now",
    ],
)
async def test_gits_own_state_goes_back_even_after_a_git_status_of_the_users(project, command):
    project.put("a.txt", "first")
    git(project.root, "init")
    git(project.root, "commit", "--allow-empty", "-m", "root")
    git(project.root, "branch", "other")
    project.put(".gitattributes", "* text=auto eol=lf\n")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "first")
    project.put("a.txt", "stashed")
    git(project.root, "stash")
    project.put("a.txt", "staged\r\n")
    git(project.root, "add", "a.txt")
    before = git_state(project.root), (project.root / "a.txt").read_bytes()
    writes_config = "branch -m" in command or "rm -rf" in command
    async with project.session(ask=only_permits) as session:
        await project.turn(session, call("bash", command=command, outside=writes_config))
        assert of_type(session, "result")[0].output.ok
        assert git_state(project.root) != before[0]
        for file in project.root.glob(".gitattributes"):
            os.utime(file, (1, 1))
        git(project.root, "status")
        after = git_state(project.root)
        await slash(session, "/undo")
        await slash(session, "/redo")
        assert git_state(project.root) == after
        await slash(session, "/undo")
    assert (git_state(project.root), (project.root / "a.txt").read_bytes()) == before
    assert "Git: " in report(session)
    assert "error" not in git(project.root, "fsck")


@pytest.mark.slow
async def test_commits_and_branches_are_named_and_the_model_is_told_what_is_so_now(project, server, repository):
    asked = []

    async def ask(question):
        asked.extend(question.options)
        return Answer(True)

    async with project.session(ask=ask) as session:
        await project.turn(session, bash(f"git switch -qc tax && {GIT} commit --allow-empty -qm 'Add tax'"))
        named = git(repository, "log", "-1", "--format=%h %s").strip()
        await slash(session, "/undo")
        assert asked == [f"git: change to branch main; delete branch tax, without 1 commit: “{named}”"]
        assert "Git: changed to branch main; deleted branch tax" in report(session)
        await slash(session, "/redo")
        assert f"created branch tax, with 1 commit: “{named}”" in report(session)
        await project.turn(session, say="Next.")
        assert server.last.messages[-1]["text"] == "Next."
        await slash(session, f"/rewind {of_type(session, 'user')[0].id} files")
        await project.turn(session)
    assert "deleted branch tax" in server.last.messages[-1]["text"]


async def test_what_the_user_commits_while_a_command_runs_is_not_undone(project, repository):
    def user_commits():
        git(repository, "rm", "old.txt")
        commit(repository, "mine", "a.txt", "new.txt")

    # A test suite may make repositories of its own, with the same names of branches.
    suite = f"git init -qb main ../signals/scratch; {GIT} -C ../signals/scratch commit --allow-empty -qm test"
    async with project.session(ask=decline_unasked) as session:
        await while_it_runs(project, session, f"git status; {suite}; touch made", user_commits)
        await slash(session, "/undo")
    assert log(repository) == ["mine", "first"]
    assert not git(repository, "status", "-s")
    assert not of_type(session, "rewind")[-1].change.git


@pytest.mark.slow
@pytest.mark.parametrize("agent_first", [True, False])
async def test_a_branch_that_both_have_moved_is_left(project, repository, agent_first, method):
    theirs = f"{GIT} commit --allow-empty -qm theirs"
    async with project.session(ask=decline_unasked) as session:
        one, other = (theirs, "true") if agent_first else ("true", theirs)
        await while_it_runs(project, session, one, lambda: commit(repository, "mine"), then=other)
        await slash(session, "/undo")
    if method == "observed" and not agent_first:  # The agent's move was seen to start from the user's commit.
        assert log(repository) == ["mine", "first"]
    else:
        assert sorted(log(repository)) == ["first", "mine", "theirs"]
        assert "Left alone: branch main" in report(session)


@pytest.mark.slow
@pytest.mark.parametrize("command", [f"{GIT} commit --allow-empty -qm theirs", "touch b; git add b"])
async def test_a_commit_of_the_users_since_is_left_whole_and_named(project, repository, command):
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(command))
        commit(repository, "mine")
        await slash(session, "/undo")
    assert log(repository)[0] == "mine"
    assert not git(repository, "diff", "--cached")
    assert "Left alone: branch main" in report(session)


async def test_the_users_tags_stashes_and_reflogs_stay(project, repository):
    async with project.session() as session:
        await project.turn(session, bash(f"echo x > a.txt; {GIT} stash -q; {GIT} commit --allow-empty -qm second"))
        project.put("old.txt", "mine")
        git(repository, "stash", "-m", "mine")
        git(repository, "tag", "v1")
        git(repository, "gc")
        await slash(session, "/undo")
    assert log(repository) == ["first"]
    assert log(repository, "v1") == ["second", "first"]
    assert git(repository, "stash", "list") == "stash@{0}: On main: mine\n"
    assert "commit: second" in git(repository, "reflog")


@pytest.mark.slow
@pytest.mark.parametrize("agent_is_in", ["work", "side"])
async def test_another_worktree_is_never_touched(project, repository, agent_is_in):
    git(repository, "worktree", "add", repository.with_name("side"))
    own, other = (repository.with_name(name) for name in sorted(("work", "side"), key=lambda name: name != agent_is_in))
    command = f"{GIT} commit --allow-empty -qm theirs"
    async with project.set(agent_loop={"cwd": agent_is_in}).session(ask=always_yes) as session:
        await while_it_runs(project, session, command, lambda: commit(other, "mine", "b"))
        await slash(session, "/undo")
        stray = f"cd {other} && touch c && git add c && {GIT} commit -qm stray"
        await project.turn(session, call("bash", command=stray, outside=True))
        await slash(session, "/undo")
    assert log(own) == ["first"]
    assert log(other) == ["stray", "mine", "first"]
    assert not git(other, "status", "-s")
    assert "commit: mine" in git(other, "reflog")
    assert "another worktree" in report(session)


@pytest.mark.parametrize("sandbox", ["off", pytest.param("auto", marks=bubblewrap)])
async def test_in_a_subfolder_a_checkout_happens_whole_and_is_undone_whole(project, repository, sandbox):
    commit(repository, "both", "web/page", "api/server")
    git(repository, "switch", "-c", "feature")
    commit(repository, "colleague", "web/page", "api/server")
    git(repository, "switch", "main")
    project.set(agent_loop={"cwd": "work/web"}, permissions={"sandbox": sandbox})
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("git checkout -q feature"), bash(f"echo x >> page; {GIT} commit -qam mine"))
        assert git(repository, "show", "--name-only", "--format=") == "web/page\n"
        await slash(session, "/undo")
    assert git(repository, "status", "-sb") == "## main\n"
    assert log(repository, "feature")[0] == "colleague"


@bubblewrap
async def test_in_a_subfolder_no_other_command_writes_above_or_starts_a_checkout(project, repository):
    git(repository, "branch", "feature")
    project.put("web/switch.sh", "git checkout feature")
    project.set(agent_loop={"cwd": "work/web"}, permissions={"sandbox": "auto"})
    results = await project.run(bash("git status; echo x > ../a.txt"), bash("sh switch.sh"), ask=decline_unasked)
    assert all("Read-only file system" in result for result in results)
    assert git(repository, "status", "-sb", "-uno") == "## main\n"


@pytest.mark.parametrize(
    "saving", [f"{GIT} stash -q", f"git switch -qc wip; {GIT} commit -qam wip; git switch -q main"]
)
async def test_a_stash_or_a_branch_stays_while_its_files_do_not_go_back(project, repository, saving):
    project.put("a.txt", "hours of work")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(saving))
        project.put("a.txt", "one more line")
        await slash(session, "/undo")
    assert "hours of work" in git(repository, "log", "--all", "-p", "-m")


async def test_the_files_of_a_commit_that_stays_stay_too(project, repository):
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(f"echo x >> a.txt; {GIT} commit -qam theirs; touch loose"))
        commit(repository, "mine", "b.txt")
        await slash(session, "/undo")
    assert not git(repository, "status", "-s")


async def test_a_commit_that_is_pushed_starts_unticked(project, repository):
    git(repository, "clone", "--bare", ".", "../signals/server")
    git(repository, "remote", "add", "origin", "../signals/server")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(f"{GIT} commit --allow-empty -qm theirs"), bash("git push -q origin main"))
        await slash(session, "/undo")
    assert log(repository) == ["theirs", "first"]


async def test_what_the_user_saves_while_a_rebase_runs_a_script_is_left(project, server, repository, method):
    commit(repository, "second", "b.txt")
    waiting = "touch ../signals/started; until [ -e ../signals/go ]; do sleep .02; done"
    server.steps = [bash(f"{GIT} rebase -f --exec '{waiting}' HEAD~")]
    async with project.session(ask=decline_unasked) as session:
        turn = asyncio.create_task(session.send("Go."))
        await until((repository / "../signals/started").exists)
        await asyncio.sleep(0.05)
        project.put("notes.md", "mine")
        await asyncio.sleep(0.05)
        project.put("../signals/go", "")
        await turn
        await slash(session, "/undo")
    assert (repository / "notes.md").exists() == (method == "observed")


async def test_a_dropped_stash_returns_to_its_place_and_a_new_worktree_stays_whole(project, repository, monkeypatch):
    for n in (1, 2, 3):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2026-01-0{n}T00:00:00Z")
        project.put("a.txt", str(n))
        git(repository, "stash", "-m", str(n))
    before = git(repository, "stash", "list")
    async with project.session() as session:
        await project.turn(session, bash("git stash drop -q stash@{1}; git worktree add -q -b side wt"))
        await slash(session, "/undo")
    assert git(repository, "stash", "list") == before
    assert git(repository / "wt", "status", "-sb") == "## side\n"


@bubblewrap
async def test_pleats_own_git_runs_no_program_that_a_nested_repository_names(project, home):
    settings = {
        "remote.origin.url": ".",
        "remote.origin.promisor": "true",
        "remote.origin.uploadpack": f"'touch {home}/escaped; false'",
        "extensions.partialClone": "origin",
        "core.repositoryformatversion": "1",
        "protocol.file.allow": "always",
    }
    configure = "; ".join(f"git config {name} {value}" for name, value in settings.items())
    project.put(
        "make.sh",
        f"git -c init.defaultRefFormat=files init -q inner; cd inner; {configure}; echo {'1' * 40} > .git/refs/heads/lost",
    )
    await project.set(permissions={"sandbox": "auto"}).run(bash("sh make.sh"), bash("touch a"), ask=decline_unasked)
    assert (project.root / "inner/.git/refs/heads/lost").exists()
    assert not (home / "escaped").exists()


async def test_a_submodules_commit_goes_back(project, repository):
    git(repository, "clone", ".", "../library")
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", repository.with_name("library"), "lib")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(f"cd lib; echo x > a.txt; {GIT} commit -qam inner"))
        await slash(session, "/undo")
    assert log(repository / "lib") == ["first"]
    assert not git(repository / "lib", "status", "-s")


async def test_a_repository_that_the_agent_made_goes_and_comes_back(project):
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("git init -q; touch a; git add a"), bash(f"{GIT} commit -qm first"))
        await slash(session, "/undo")
        assert not list(project.root.iterdir())
        await slash(session, "/redo")
    assert log(project.root) == ["first"]
    assert not git(project.root, "status", "-s")


@pytest.mark.parametrize("ask", [always_yes, decline_unasked])
async def test_a_commit_that_format_2_recorded_is_offered_unticked(project, repository, ask):
    async with project.session(ask=ask) as session:
        await project.turn(session)
        snapshots = session._runtime.snapshots

        names = set()

        def take():  # That format kept no refs.
            names.update(str(path.relative_to(repository)) for path in repository.rglob("*"))
            return snapshots.take(names)

        await until(lambda: not session._agent.changes.background._thread.is_alive())
        before = take()
        commit(repository, "second")
        session.journal.record(Change(before=before, after=take(), paths=(".git/",)))
        await slash(session, "/undo")
    assert log(repository) == (["first"] if ask is always_yes else ["second", "first"])


@pytest.mark.parametrize(
    "command",
    [
        "git reflog expire --expire=now --all && git gc -q --prune=now",
        f"{GIT} commit -q --allow-empty -m more; git tag v1; git branch other; git gc -q",
    ],
)
async def test_a_stash_and_packed_refs_go_back_after_a_clean_up(project, repository, command):
    (repository / "a.txt").write_text("mine")
    git(repository, "stash")
    before = git_state(repository)
    async with project.session() as session:
        await project.turn(session, bash(command))
        assert git_state(repository) != before
        await slash(session, "/undo")
    assert git_state(repository) == before


async def test_a_branch_can_start_at_a_commits_id(project, repository, method):
    [result] = await project.run(bash("git branch other $(git rev-parse HEAD)"))
    is_traced = method == "snapshots" or (repository / ".git/reftable").exists()
    assert "ID^0" in result if is_traced else "other" in git(repository, "branch")


@pytest.mark.parametrize("then", ["true", "git stash pop -q stash@{1}"])
async def test_what_the_user_stashes_or_deletes_beside_the_agent_stays_so(project, repository, then, method):
    git(repository, "branch", "agents")
    git(repository, "branch", "users")
    git(repository, "pack-refs", "--all")
    (repository / "a.txt").write_text("unfinished")

    def user_does():
        (repository / "old.txt").write_text("mine")
        git(repository, "stash", "push", "-m", "MINE")
        git(repository, "branch", "-D", "users")

    async with project.session(ask=decline_unasked) as session:
        await while_it_runs(project, session, f"{GIT} stash -q; git branch -D agents; sleep .3", user_does, then)
        await slash(session, "/undo")
    assert git(repository, "stash", "list", "--format=%gs") == "On main: MINE\n"
    assert git(repository, "branch", "--format=%(refname:short)").split() == ["agents", "main"]


@pytest.mark.parametrize("update", ["rebase origin/main", "merge --no-edit origin/main"])
async def test_commits_that_came_from_the_remote_are_not_taken_for_pushed(project, repository, monkeypatch, update):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z")
    commit(repository, "upstream", "up.txt")
    git(repository, "update-ref", "refs/remotes/origin/main", "HEAD")
    git(repository, "reset", "--hard", "HEAD~")
    commit(repository, "local", "local.txt")
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash(f"{GIT} {update}"))
        assert "upstream" in log(repository)
        await slash(session, "/undo")
    assert log(repository) == ["local", "first"]
    assert not git(repository, "status", "-s")


async def test_an_older_commit_that_was_merged_and_pushed_starts_unticked(project, repository, monkeypatch):
    git(repository, "clone", "--bare", ".", "../signals/server")
    git(repository, "remote", "add", "origin", "../signals/server")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z")
    git(repository, "switch", "-c", "side")
    commit(repository, "older", "side.txt")
    git(repository, "switch", "main")
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("git merge side"))
        git(repository, "push", "origin", "main")
        await slash(session, "/undo")
    assert log(repository) == ["older", "first"]


async def test_the_report_says_that_what_is_staged_has_stayed(project, repository):
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, bash("echo x >> a.txt; git add a.txt"))
        project.put("old.txt", "mine")
        git(repository, "add", "old.txt")
        await slash(session, "/undo")
    assert "Left alone: what is staged" in report(session)


async def test_a_later_process_redoes_a_commit(project, server):
    project.put("cart.py", "Old.\n")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    commit = "git -c user.name=A -c user.email=a@example.com commit -am New"
    server.steps = [call("bash", command=f"echo New. > cart.py; {commit}")]
    await project.invoke("-p", "Commit.")
    committed = git(project.root, "rev-parse", "HEAD")
    await project.invoke("-c", "-p", "/undo")
    git(project.root, "status")  # It rewrites the index, and stages nothing.
    await project.invoke("-c", "-p", "/redo")
    assert git(project.root, "rev-parse", "HEAD") == committed
    assert not git(project.root, "status", "--short")


async def test_a_removed_worktree_returns_with_its_head_and_its_index(project, repository):
    git(repository, "worktree", "add", "--detach", side := repository / "side")
    git(side, "commit", "--allow-empty", "-m", "Mine")
    project.put("side/staged", "Mine.")
    git(side, "add", "staged")
    before = git(side, "log", "-1"), git(side, "status", "--short")
    async with project.session(ask=always_yes) as session:
        await project.turn(session, bash("git worktree remove --force side"))
        assert not side.exists()
        await slash(session, "/undo")
        assert (git(side, "log", "-1"), git(side, "status", "--short")) == before
        await slash(session, "/redo")
        assert (git(side, "log", "-1"), git(side, "status", "--short")) == before


async def test_a_worktree_that_came_and_went_in_one_turn_stays_gone(project, repository):
    async with project.session(ask=always_yes) as session:
        await project.turn(session, bash("git worktree add side -b f"), bash("git worktree remove side"))
        await slash(session, "/undo")
    assert len(git(repository, "worktree", "list").splitlines()) == 1


PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.mark.parametrize("is_packed", [False, True])
async def test_what_a_later_command_has_pruned_returns_too(project, repository, is_packed):
    git(repository, "checkout", "-b", "mine")
    commit(repository, "precious", "mine.txt")
    git(repository, "checkout", "main")
    project.put("a.txt", "stashed")
    git(repository, "stash")
    project.put("a.txt", "only staged")
    git(repository, "add", "a.txt")
    if is_packed:
        git(repository, "gc")
    async with project.session(ask=always_yes) as session:
        await project.turn(session, bash("git branch -D mine; git stash drop; git reset --hard"))
        await project.turn(session, bash(PRUNE))
        await slash(session, "/undo")
        await slash(session, "/undo")
    shown = [git(repository, "show", name) for name in ("mine:mine.txt", "stash:a.txt", ":a.txt")]
    assert shown == ["precious", "stashed", "only staged"]
    git(repository, "fsck")


async def test_an_index_whose_content_the_user_has_pruned_is_left_alone(project, server, repository):
    project.put("a.txt", "only staged")
    git(repository, "add", "a.txt")
    server.steps = [bash("git reset --hard; git repack -adq")]
    await project.invoke("--yes", "-p", "Reset.")
    git(repository, "gc", "--prune=now")
    assert "git gc" in (await project.invoke("--yes", "-c", "-p", "/undo")).stderr
    assert (repository / "a.txt").read_text() == "only staged"
    git(repository, "commit", "--allow-empty", "-m", "Git still works")
