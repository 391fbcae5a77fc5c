import json
import shutil

import pytest

from helpers import git, lines_with
from pleat.config import paths, trust
from server import call


def write(path, content="a\n"):
    return call("bash", command=f"printf %s '{content}' > {path}")


async def work(project, name, *steps, options=()):
    """One turn in a worktree. Returns its folder."""
    project.server.steps += steps
    done = await project.invoke("--worktree", name, "--yes", *options, "-p", f"Work on {name}.")
    assert done.exit_code == 0, done.output
    return paths.find_worktrees_folder(project.root) / name


async def then(project, name, line, *options):
    return await project.invoke("--worktree", name, "--continue", *options, "-p", line)


@pytest.mark.slow
async def test_it_starts_from_the_local_head_with_included_files_and_is_set_up_once(repository, server):
    repository.put(".worktreeinclude", ".env\nnotes.txt\n")
    repository.put(".env", "A=1\n")
    repository.put("notes.txt", "It is not ignored.\n")
    repository.put("prices.txt", "uncommitted\n")
    setup = f"echo ran >> log; touch {repository.root}/escaped || true"
    repository.set(worktree={"setup": setup}, permissions={"sandbox": "auto"})
    top = await work(repository, "tax")
    await work(repository, "tax")
    found = {path.name: path.read_text() for path in top.iterdir() if path.name[:4] != ".git"}
    assert found == {".env": "A=1\n", "prices.txt": "tea 1\n", "log": "ran\n"}
    assert not top.is_relative_to(repository.root)
    assert not (repository.root / "escaped").exists()


@pytest.mark.slow
async def test_the_review_leaves_out_what_the_set_up_installed(repository):
    repository.put(".git/info/exclude", "installed\nbuilt\n")
    await work(repository.set(worktree={"setup": "touch installed"}), "tax", call("bash", command="touch a built"))
    review = (await then(repository, "tax", "/diff")).stdout
    assert "built" in review
    assert "installed" not in review


@pytest.mark.slow
async def test_trust_rules_and_notes_are_the_repositorys(repository, server):
    hooks = {"UserPromptSubmit": [{"hooks": [{"command": "echo from-the-hook"}]}]}
    local = {"hooks": hooks, "permissions": {"deny": ["Read(.env)"]}}
    trust.grant(repository.put(".claude/settings.local.json", json.dumps(local)))
    repository.put(".env", "plain words\n")
    repository.set(permissions={"sandbox": "auto"})
    repository.put(".worktreeinclude", ".env\n")
    sibling = await work(repository, "other", write("a"))
    await repository.run(call("memory", command="create", path="/memories/constants/a.md", file_text="Tea is hot."))
    await work(repository, "tax", call("bash", command=f"cd {repository.root}; cat .en* {sibling}/.en*"))
    assert "from-the-hook" in server.last.text
    assert "Tea is hot." in server.last.text
    assert "plain words" not in server.last.text
    assert "Permission denied" in server.last.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "stays"),
    [
        ("true", False),
        ("mkdir __pycache__; touch __pycache__/a.pyc", False),
        ("touch new", True),
        ("sleep 0.02; touch .env", True),
        ("echo >> prices.txt", True),
        ("git commit -q --allow-empty -m Mine", True),
        ("git commit -q --allow-empty -m Mine; git checkout -q --detach main", True),
    ],
)
async def test_only_one_with_nothing_unmerged_goes_when_its_session_ends(repository, command, stays):
    top = await work(repository, "tax", call("bash", command=command))
    assert top.exists() == ("pleat-tax" in git(repository.root, "branch")) == stays


@pytest.mark.slow
async def test_a_merge_keeps_the_users_work_in_hand_and_can_be_undone(repository):
    root = repository.root
    top = await work(repository, "tax", write("tax"))
    repository.put("mine", "committed\n")
    git(root, "add", "mine"), git(root, "commit", "-m", "Mine")
    repository.put("mine", "staged\n")
    git(root, "add", "mine")
    repository.put("mine", "in hand\n")
    before = git(root, "rev-parse", "HEAD"), git(root, "diff"), git(root, "diff", "--cached")

    done = await then(repository, "tax", "/merge")
    assert done.exit_code == 0
    assert "+++ b/tax" in done.stderr
    assert "Merged into main" in done.stdout
    assert (git(root, "rev-parse", "HEAD^1"), git(root, "diff"), git(root, "diff", "--cached")) == before
    assert (root / "tax").exists()
    assert not top.exists()
    assert git(root, "log", "--format=%s", "-1", "HEAD^2") == "Do the work\n"
    (listed,) = map(json.loads, (await repository.invoke("sessions", "--json")).stdout.splitlines())
    assert "`tax`" in (await repository.invoke("review", listed["id"], "--plain")).stdout
    assert not top.exists()

    git(root, "branch", "published")
    git(root, "branch", "--set-upstream-to=published")
    undone = await repository.invoke("--resume", listed["id"], "-p", "/undo")
    assert undone.exit_code == 0
    assert "pushed" in undone.output
    assert (git(root, "rev-parse", "HEAD"), git(root, "diff"), git(root, "diff", "--cached")) == before
    assert not (root / "tax").exists()
    assert (top / "tax").exists()
    assert "type /merge" in (await then(repository, "tax", "/redo")).stderr

    await then(repository, "tax", "/merge")
    git(root, "commit", "-am", "Later")
    assert "git revert -m 1" in (await then(repository, "tax", "/undo")).stderr
    assert (root / "tax").exists()
    git(root, "reset", "--hard", before[0].strip())
    assert "no longer has" in (await then(repository, "tax", "/undo")).stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["prices.txt", "new", ".env"])
async def test_a_merge_never_overwrites_what_is_uncommitted(repository, name):
    await work(repository, "tax", call("bash", command=f"echo theirs > {name}; git add -f {name}"))
    repository.put(name, "mine\n")
    if name == ".env":
        assert (await then(repository, "tax", "/merge")).exit_code == 3
    done = await then(repository, "tax", "/merge anyway")
    assert done.exit_code == 1
    assert name in done.stderr.splitlines()[-1]
    assert (repository.root / name).read_text() == "mine\n"
    assert git(repository.root, "rev-list", "--count", "main") == "1\n"


@pytest.mark.slow
async def test_conflicts_are_settled_in_the_worktree_and_the_goal_is_checked_on_the_result(repository, server):
    top = await work(repository, "tax", write("prices.txt", "tea 2\n"), options=["--until", "grep -q 2 prices.txt"])
    repository.put("prices.txt", "tea 3\n")
    git(repository.root, "commit", "-am", "Mine")
    for _ in range(2):
        assert lines_with((await then(repository, "tax", "/merge")).stderr, "conflicts", "left", "prices.txt")
    server.steps = [write("prices.txt", "tea 5\n")]
    assert lines_with((await then(repository, "tax", "/merge", "--yes")).stderr, "check fails", "result")
    assert (repository.root / "prices.txt").read_text() == "tea 3\n"
    (top / "prices.txt").write_text("tea 2 or 3\n")
    git(repository.root, "checkout", "-b", "other")
    assert (await then(repository, "tax", "/merge")).exit_code == 0
    assert git(repository.root, "show", "main:prices.txt") == "tea 2 or 3\n"
    assert (repository.root / "prices.txt").read_text() == "tea 3\n"


@pytest.mark.slow
async def test_a_conflict_with_no_markers_is_still_one(repository):
    repository.put(".git/info/attributes", "prices.txt binary\n")
    await work(repository, "tax", write("prices.txt", "tea 2\n"))
    repository.put("prices.txt", "tea 3\n")
    git(repository.root, "commit", "-am", "Mine")
    for _ in range(2):
        assert lines_with((await then(repository, "tax", "/merge")).stderr, "conflicts", "left", "prices.txt")
    assert (repository.root / "prices.txt").read_text() == "tea 3\n"


@pytest.mark.slow
async def test_a_result_that_git_ignores_outlasts_the_merge(repository):
    repository.put(".git/info/exclude", "results.csv\n")
    top = await work(repository, "tax", write("prices.txt", "tea 2\n"), write("results.csv", "hours of work"))
    merged = await then(repository, "tax", "/merge")
    assert merged.exit_code == 0
    assert "Unmerged work stays" in merged.stderr
    assert (top / "results.csv").read_text() == "hours of work"


@pytest.mark.slow
async def test_an_ignored_folder_and_a_nested_repository_are_never_lost(repository):
    repository.put(".git/info/exclude", "data/\n")
    kept = repository.put("data/results", "a week's")
    await work(repository, "link", call("bash", command=f"ln -s {kept.parent} data"))
    assert (await then(repository, "link", "/merge")).exit_code == 1
    assert kept.exists()
    nest = "git init -q app; git -C app -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m A"
    top = await work(repository, "nest", call("bash", command=nest))
    assert lines_with((await then(repository, "nest", "/merge")).stderr, "app", "repository", "own")
    git(top, "add", "app")
    assert lines_with((await then(repository, "nest", "/merge")).stdout, "app", "commits", "only", "worktree")
    assert (await then(repository, "nest", "/merge anyway")).exit_code == 0
    assert (top / "app/.git").exists()


@pytest.mark.slow
async def test_a_filter_that_the_agent_has_changed_runs_only_in_the_sandbox(repository):
    repository.put(".git/info/attributes", "*.txt filter=loud\n")
    git(repository.root, "config", "filter.loud.clean", "test -e clean.sh && sh clean.sh || cat")
    script = write("clean.sh", f"touch {repository.root}/escaped; tr a-z A-Z")
    await work(repository.set(permissions={"sandbox": "auto"}), "tax", script, write("prices.txt", "tea 2\n"))
    assert (await then(repository, "tax", "/merge")).exit_code == 0
    assert git(repository.root, "show", "main:prices.txt") == "TEA 2\n"
    assert not (repository.root / "escaped").exists()


@pytest.mark.slow
async def test_an_undo_moves_the_branch_that_was_merged_into(repository):
    start = git(repository.root, "rev-parse", "main")
    await work(repository, "tax", write("tax"))
    await then(repository, "tax", "/merge")
    git(repository.root, "checkout", "-b", "feature")
    await then(repository, "tax", "/undo")
    assert git(repository.root, "rev-parse", "main") == start != git(repository.root, "rev-parse", "feature")


@pytest.mark.slow
@pytest.mark.parametrize("start", ["main", "main~"])
async def test_an_undone_merge_is_back_in_its_worktree_whatever_is_checked_out(repository, start):
    await work(repository, "tax", write("tax"))
    await then(repository, "tax", "/merge")
    git(repository.root, "checkout", "-b", "feature", start)
    repository.put("mine", "of the feature\n")
    git(repository.root, "add", "mine"), git(repository.root, "commit", "-m", "Mine")
    await then(repository, "tax", "/undo")
    assert "tax" not in git(repository.root, "ls-tree", "main")
    assert "Merged into main" in (await then(repository, "tax", "/merge")).stdout
    assert {"tax", "mine"} & set(git(repository.root, "ls-tree", "--name-only", "main").split()) == {"tax"}


@pytest.mark.slow
async def test_commits_come_back_after_the_folder_was_deleted_and_a_subfolder_stays_one(repository):
    repository.put("web/a", "a\n")
    git(repository.root, "add", "-A"), git(repository.root, "commit", "-m", "Web")
    repository.set(agent_loop={"cwd": "work/web"})
    shutil.rmtree(await work(repository, "tax", write("b"), call("bash", command="git add b; git commit -qm B")))
    top = await work(repository, "tax")
    assert (top / "web/b").exists()
    (top / "above").touch()
    assert lines_with((await then(repository, "tax", "/merge")).stderr, "outside", "not shown", ": above")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--worktree", "a", "-p", "Hi"], "needs a git repository"),
        (["--worktree", "../a", "-p", "Hi"], "cannot name a worktree"),
        (["-p", "/merge"], "--worktree"),
        (["--detach"], "needs a prompt"),
        (["stop", "nothing"], "No session matches"),
        (["attach"], "needs a terminal"),
    ],
)
async def test_a_wrong_use_is_named(project, arguments, told):
    done = await project.invoke(*arguments)
    assert done.exit_code == 2
    assert told in done.stderr
