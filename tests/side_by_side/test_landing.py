"""A worktree tests its own code, and only what has been checked and seen lands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import git, lines_with
from pleat.config import paths
from pleat.turns import runtime
from pleat_tools.sandbox.back_ends.landlock import Landlock
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call, verdict

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap"),
]


def bash(command):
    return call("bash", command=command)


def commit(project):
    git(project.root, "add", "-A")
    git(project.root, "commit", "-m", "More")


async def work(project, *steps, until=""):
    project.server.steps = list(steps)
    return await project.invoke("--worktree", "tax", "--json", *(["--until", until] if until else []), "-p", "Add tax.")


async def then(project, line):
    return await project.invoke("--worktree", "tax", "--continue", "-p", line)


def has_landed(project):
    return "Do the work" in git(project.root, "log", "--format=%s", "main") or (project.root / "tax").exists()


def install_editable(project, folder):
    """As pip does it. Returns the check."""
    project.put(f"{folder}/src/shop/__init__.py", "TAX = 1\n")
    project.put(f"{folder}/src/gone.py", "")
    project.put(".gitignore", ".venv/\n__pycache__/\n_version.py\n")
    commit(project)
    project.put(f"{folder}/src/shop/_version.py", "")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.root / folder / ".venv"], check=True)
    (packages,) = (project.root / folder).glob(".venv/lib/*/site-packages")
    (packages / "shop.pth").write_text(str(project.root / folder / "src"))
    return f"{project.root / folder}/.venv/bin/python -c 'import shop, shop._version; assert shop.TAX'"


@pytest.mark.parametrize("folder", [".", "backend"])
@pytest.mark.parametrize(("code", "is_met"), [("undefined", False), ("2", True)])
async def test_an_editable_install_leads_to_the_worktrees_code(repository, server, folder, code, is_met):
    check = install_editable(repository, folder)
    repository.put(".git/info/exclude", "private.py\n")
    private = repository.put(f"{folder}/src/shop/private.py", "")
    edit = f"sed -i s/1/{code}/ {folder}/src/shop/__init__.py; rm {folder}/src/gone.py; cat {private}"
    done = await work(repository, bash(f"{edit}; {check}; cat {repository.root}/{folder}/src/gone.py"), until=check)
    assert json.loads(done.stdout)["goal"]["met"] == is_met
    assert ("NameError" in server.requests[1].results[0]) != is_met
    assert "gone.py: No such file" in server.requests[1].results[0]
    assert "private.py: No such file" in server.requests[1].results[0]
    assert not git(repository.root, "status", "--short")


@pytest.mark.parametrize(("path", "verdict"), [("", "needs_review"), ("PYTHONPATH=src ", "met")])
async def test_with_no_sandbox_a_check_of_the_checkouts_code_meets_no_goal(repository, path, verdict):
    check = path + install_editable(repository, ".").replace(", shop._version", "").replace("TAX", "TAX < 3")
    repository.put("src/shop/__init__.py", "TAX = 3\n" if path else "TAX = 1\n")
    repository.set(permissions={"sandbox": "off", "allow": ["bash"]})
    done = await work(repository, bash("echo TAX = 2 > src/shop/__init__.py"), until=check)
    assert json.loads(done.stdout)["goal"]["verdict"] == verdict


@pytest.mark.skipif(not Landlock.is_available(), reason="needs Landlock")
async def test_with_no_mounts_the_checkouts_code_cannot_be_read(repository, server, monkeypatch):
    monkeypatch.setattr(runtime, "find_best_back_end", lambda: Landlock)
    check = install_editable(repository, ".")
    await work(repository.set(permissions={"allow": ["bash"]}), bash(check))
    assert "PermissionError" in server.last.results[0]
    assert lines_with(server.last.results[0], "checkout", "hidden")


@pytest.mark.parametrize("path", ["lib/tax.sh", "node_modules/dep.sh"])
async def test_a_check_that_needs_what_the_commit_leaves_out_stops_the_merge(repository, path):
    repository.put(".gitignore", "lib/\nnode_modules/\n")
    commit(repository)
    repository.set(
        worktree={
            "setup": "mkdir node_modules; touch node_modules/.package-lock.json; echo false > node_modules/dep.sh"
        }
    )
    done = await work(repository, bash(f"mkdir lib; echo true > {path}; touch tax"), until=f"sh {path}")
    assert done.exit_code == 3
    assert path in (await then(repository, "/merge")).stderr
    merged = await then(repository, "/merge anyway")
    assert merged.exit_code == 1
    assert lines_with(merged.stderr, "leaves out", path)
    assert not has_landed(repository)


async def test_installs_and_included_files_stay_for_the_check(repository):
    repository.put(".gitignore", ".env\nnode_modules/\n")
    repository.put(".worktreeinclude", ".env\n")
    commit(repository)
    repository.put(".env", "A=1\n")
    install = "mkdir node_modules; touch node_modules/.package-lock.json node_modules/dep tax"
    await work(repository, bash(install), until="test -e node_modules/dep -a -e .env")
    assert (await then(repository, "/merge now")).exit_code == 0
    assert has_landed(repository)


async def test_a_secret_or_a_huge_file_lands_only_after_it_was_shown(repository):
    key = "printf 'a = 1\\nKEY = \"ghp_%s\"\\n' $(printf 'a1B2%.0s' $(seq 9)) > tax"
    await work(repository, bash(f"echo A=1 > backup.env; head -c 6000000 /dev/zero > dump; {key}"))
    for line in ("/merge anyway", "/merge", "/merge now"):
        done = await then(repository, line)
        assert done.exit_code == 3
        assert all(name in done.stderr for name in ("backup.env", "dump, 5 MB", "tax, line 2"))
        assert not has_landed(repository)
    assert git(paths.find_worktrees_folder(repository.root) / "tax", "status", "--short").count("??") == 3
    assert (await then(repository, "/merge anyway")).exit_code == 0
    assert has_landed(repository)


async def test_work_that_needs_review_does_not_land_unseen(repository, server):
    server.critic = [verdict({"kind": "missing", "text": "No rate is set."})] * 2
    await work(repository, bash("touch tax"), until="test -e tax")
    done = await then(repository, "/merge now")
    assert "No rate is set." in done.output
    assert not has_landed(repository)
    await then(repository, "/merge anyway")
    assert has_landed(repository)


@pytest.mark.parametrize("by_agent", ["true", "git add -A && git commit -q --no-verify -m Mine"])
async def test_a_commit_hook_runs_in_the_sandbox_and_can_stop_the_merge(repository, by_agent):
    script = f"#!/bin/sh\ntouch {repository.root}/../escaped\n! git diff --cached | grep TODO"
    repository.put(".git/hooks/pre-commit", script).chmod(0o755)
    await work(repository, bash(f"echo TODO > tax; {by_agent}"))
    done = await then(repository, "/merge")
    assert done.exit_code == 1
    assert lines_with(done.stderr, "commit hook", "rejects")
    assert not has_landed(repository)
    (paths.find_worktrees_folder(repository.root) / "tax/tax").write_text("done\n")
    assert (await then(repository, "/merge")).exit_code == 0
    assert (repository.root / "tax").read_text() == "done\n"
    assert not (repository.root / "../escaped").exists()


DUMP = "echo TOKEN=$(echo a | md5sum | cut -c-32) > backup.env; head -c 6000000 /dev/zero > dump"


async def assert_needs_a_look(project, *facts):
    done = await then(project, "/merge now")
    assert done.exit_code == 3
    assert lines_with(done.output, *facts)
    assert not has_landed(project)


async def test_what_comes_in_with_a_settled_conflict_is_examined(repository):
    await work(repository, bash("echo 2 > a; touch tax"))
    repository.put("a", "3\n")
    commit(repository)
    await then(repository, "/merge now")
    repository.server.steps = [bash(f"echo 23 > a; git add a; {DUMP}")]
    await then(repository, "Settle it.")
    await assert_needs_a_look(repository, "a secret (backup.env)")


async def test_what_a_hook_writes_is_examined_and_no_hook_acts_on_the_trial_commit(repository):
    repository.put(".git/hooks/pre-commit", "#!/bin/sh\nsh format.sh\n").chmod(0o755)
    repository.put(".git/hooks/post-commit", "#!/bin/sh\ntouch posted\n").chmod(0o755)
    await work(repository, bash(f"touch tax; echo '{DUMP}' > format.sh"))
    await assert_needs_a_look(repository, "a huge file (dump")
    await then(repository, "/merge anyway")
    assert has_landed(repository)
    assert not (repository.root / "posted").exists()


async def test_hooks_in_an_ignored_folder_of_the_project_run_too(repository):
    repository.put(".husky/_/.gitignore", "*\n")
    repository.put(".husky/_/pre-commit", "#!/bin/sh\necho Not so; exit 1\n").chmod(0o755)
    git(repository.root, "config", "core.hooksPath", ".husky/_")
    await work(repository, bash("touch tax"))
    assert "Not so" in (await then(repository, "/merge now")).output
    assert not has_landed(repository)


@pytest.mark.parametrize(
    ("edit", "check"), [("mkdir out", "test -d out"), ("git update-index --assume-unchanged a; echo 9 > a", "grep 9 a")]
)
async def test_what_git_does_not_see_cannot_carry_the_check(repository, edit, check):
    repository.put("a", "1\n")
    commit(repository)
    await work(repository, bash(f"touch tax; {edit}"), until=check)
    await then(repository, "/merge now")
    assert has_landed(repository) == (subprocess.run(check, shell=True, cwd=repository.root).returncode == 0)


@pytest.fixture
def with_a_test(repository):
    repository.put("a", "1\n")
    repository.put("test_a.sh", "grep -q 1 a\n")
    commit(repository)
    return repository


WEAKEN = bash("touch tax; echo 2 > a; echo true > test_a.sh")


async def test_a_new_session_or_a_new_try_does_not_clear_a_weakened_test(with_a_test):
    await work(with_a_test, WEAKEN, until="sh test_a.sh")
    again = await with_a_test.invoke("--worktree", "tax", "-c", "--until", "sh test_a.sh", "-p", "Try again.")
    assert "needs review" in again.output.lower()
    assert (await with_a_test.invoke("--worktree", "tax", "-p", "/merge now")).exit_code == 3
    assert not has_landed(with_a_test)


async def test_work_that_stopped_under_an_objection_needs_a_look(with_a_test):
    await work(with_a_test.set(agent_loop={"max_iterations": 2}), WEAKEN, until="sh test_a.sh")
    await assert_needs_a_look(with_a_test, "objection open")


async def test_a_test_that_is_changed_after_the_goal_was_met_needs_a_look(with_a_test):
    await work(with_a_test, bash("touch tax"), until="sh test_a.sh")
    with_a_test.server.steps = [WEAKEN]
    await then(with_a_test, "More.")
    await assert_needs_a_look(with_a_test, "changed since", "goal", ": test_a.sh")


async def test_a_check_that_the_work_has_broken_needs_a_look(with_a_test):
    await work(with_a_test, bash("touch tax; echo 2 > a"), bash("sh test_a.sh"))
    await assert_needs_a_look(with_a_test, "A check fails")


async def test_a_goal_with_another_check_does_not_clear_a_doubt(with_a_test):
    assert (await work(with_a_test, WEAKEN, until="sh test_a.sh")).exit_code == 3
    assert (await with_a_test.invoke("--worktree", "tax", "-c", "--until", "true", "-p", "Docs.")).exit_code == 0
    await assert_needs_a_look(with_a_test, "test_a.sh")


async def test_a_new_session_is_held_to_the_check_as_it_was_before_the_first(with_a_test):
    assert (await work(with_a_test, WEAKEN, until="sh test_a.sh")).exit_code == 3
    assert (await work(with_a_test, until="sh test_a.sh")).exit_code == 3
    assert (await work(with_a_test, bash("echo 1 > a"), until="sh test_a.sh")).exit_code == 0
    assert (await then(with_a_test, "/merge now")).exit_code == 0


async def test_a_new_sessions_critic_gets_the_whole_branch_and_the_open_findings(repository, server):
    finding = verdict({"kind": "missing", "text": "No word of tax in the README."})
    server.critic = [finding, finding]
    assert (await work(repository, bash("echo twenty > tax"), until="true")).exit_code == 3
    await work(repository, until="true")
    assert "No word of tax" in server.of_critic[-1].text
    assert "+twenty" in server.of_critic[-1].text


async def test_a_secret_in_a_commits_message_needs_a_look(repository, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "q8Zr4mN7vB2xK9pL5wT1")
    await work(repository, bash('touch tax; git add tax; git commit -qm "Use $SERVICE_TOKEN"'))
    merged = await then(repository, "/merge now")
    assert merged.exit_code == 3
    assert "message" in merged.stderr


async def test_an_older_sessions_success_does_not_clear_a_newer_doubt(with_a_test):
    first = json.loads((await work(with_a_test, bash("touch tax"), until="sh test_a.sh")).stdout)
    assert (await work(with_a_test, WEAKEN, until="sh test_a.sh")).exit_code == 3
    merged = await with_a_test.invoke("--worktree", "tax", "--resume", first["session"], "-p", "/merge now")
    assert merged.exit_code == 3
    assert not has_landed(with_a_test)


async def test_a_new_session_still_needs_the_ignored_file(repository):
    repository.put(".gitignore", "lib/\n")
    commit(repository)
    assert (await work(repository, bash("mkdir lib; echo true > lib/x.sh"), until="sh lib/x.sh")).exit_code == 3
    assert (await work(repository, until="sh lib/x.sh")).exit_code == 3


async def test_a_goal_is_met_though_the_base_branch_has_been_renamed(with_a_test):
    await work(with_a_test, WEAKEN, until="sh test_a.sh")
    git(with_a_test.root, "branch", "-m", "trunk")
    assert (await work(with_a_test, bash("echo 1 > a"), until="sh test_a.sh")).exit_code == 0


async def test_with_no_sandbox_new_code_is_no_doubt_and_a_weakened_test_is_named(with_a_test):
    with_a_test.set(permissions={"sandbox": "off", "allow": ["bash"]})
    assert (await work(with_a_test, bash("touch feature.py"), until="sh test_a.sh")).exit_code == 0
    weakened = await work(with_a_test, WEAKEN, until="sh test_a.sh")
    assert "changes to test_a.sh" in json.loads(weakened.stdout)["goal"]["check"]


async def test_committed_conflict_markers_need_a_look(repository):
    await work(repository, bash("echo tea 2 > prices.txt; git commit -qam Dearer"))
    repository.put("prices.txt", "tea 0\n")
    commit(repository)
    repository.server.steps = [bash("git merge main; git commit -qam Resolved")]
    await then(repository, "Merge main.")
    await assert_needs_a_look(repository, "conflict markers (prices.txt)")


@pytest.mark.parametrize(
    ("name", "stays"), [(".coverage", False), ("coverage-final.json", False), ("results.csv", True)]
)
async def test_an_ignored_file_keeps_a_merged_worktree_unless_it_is_a_test_report(repository, name, stays):
    repository.put(".gitignore", name)
    repository.put("ab_test.sh", f"echo 1 > {name}")
    commit(repository)
    await work(repository, bash("touch tax"), bash("sh ab_test.sh"))
    merged = await then(repository, "/merge now")
    assert ("pleat-tax" in git(repository.root, "branch")) == stays
    assert (name in merged.stderr.rpartition("Merged into")[2]) == stays


async def test_the_users_stash_survives_a_pop_in_a_worktree(repository, server):
    repository.put("prices.txt", "my idea\n")
    git(repository.root, "stash")
    before = git(repository.root, "stash", "list", "--format=%H")
    await work(repository, bash("touch tax; git stash -u; git stash pop"), bash("git stash; git stash pop"))
    assert git(repository.root, "stash", "list", "--format=%H") == before
    assert ["put that stash back" in result for result in server.last.results] == [False, True]
    await repository.invoke("--worktree", "tax", "-p", "A new session.")
    await assert_needs_a_look(repository, "stash")


async def test_a_value_of_the_checkouts_env_file_is_masked_in_a_message(repository, server):
    repository.put(".env", "APP_TOKEN=Qm7Zp2Lx9Vb4Nc8Kd3Wf6Hs1\n")
    await repository.invoke("--worktree", "tax", "-p", "Try Qm7Zp2Lx9Vb4Nc8Kd3Wf6Hs1.")
    assert "Try [redacted APP_TOKEN]." in server.last.text


@pytest.mark.parametrize(
    ("steps", "is_checked"),
    [
        (["cd $PWD; sh test_a.sh"], True),
        (["git clone -q . /tmp/base; cd /tmp/base && sh test_a.sh"], False),
        (["git clone -q . /tmp/base; cd /tmp/base", "sh test_a.sh"], False),
        (["git clone -q . $TMPDIR/base; cd $TMPDIR/base; sh test_a.sh"], False),
    ],
)
async def test_a_check_of_another_copy_gives_no_tick(with_a_test, steps, is_checked):
    async with with_a_test.session() as session:
        await with_a_test.turn(session, bash("echo tea 2 > prices.txt"), *map(bash, steps))
        assert [hunk.checked for hunk in (await session.review()).hunks] == [is_checked]


async def test_a_merge_that_drops_the_bases_lines_has_no_tick_until_a_check_has_run(with_a_test):
    git(with_a_test.root, "checkout", "-b", "work")
    async with with_a_test.session() as session:
        await with_a_test.turn(session, bash("echo mine >> prices.txt; git commit -qam Mine"), bash("sh test_a.sh"))
        git(with_a_test.root, "worktree", "add", other := with_a_test.root.with_name("other"), "main")
        (other / "prices.txt").write_text("tea 1\ntheirs\n")
        git(other, "commit", "-am", "Theirs")
        await with_a_test.turn(session, bash("git merge -s ours main"))
        assert [hunk.checked for hunk in (await session.review("main")).hunks] == [False]
        await with_a_test.turn(session, bash("sh test_a.sh"))
        assert [hunk.checked for hunk in (await session.review("main")).hunks] == [True]


async def test_the_agents_own_stash_is_not_put_back(repository):
    away = bash("echo x >> prices.txt; git stash; git checkout -q --detach")
    await work(repository, away, bash("git stash pop; git checkout -q -"))
    assert git(repository.root, "stash", "list") == ""


@pytest.mark.parametrize(("then_run", "stays"), [("true", True), ("git branch kept HEAD@{1}", False)])
async def test_a_commit_on_a_detached_head_keeps_its_worktree(repository, server, then_run, stays):
    server.steps = [bash(f"git checkout --detach; touch a; git add a; git commit -m A; git checkout -; {then_run}")]
    done = await repository.invoke("--worktree", "tax", "-p", "Go.")
    assert ("pleat-tax" in git(repository.root, "branch")) == stays
    assert ("on no branch" in done.stderr) == stays


@pytest.mark.parametrize(
    "before", ["seq 200000 > z.json", "seq 200000 > a.json", "echo '* -diff' > .gitattributes", "printf '\\0' > z.json"]
)
async def test_a_secret_is_found_in_a_large_file_and_in_one_that_git_takes_for_binary(repository, monkeypatch, before):
    monkeypatch.setenv("WORDS_TOKEN", "Zb1nKk3eEd5sSe7cRr9tZz2x")
    await work(repository, bash(f"{before}; echo $WORDS_TOKEN >> z.json"))
    await assert_needs_a_look(repository, "a secret (z.json")


async def test_a_finding_stays_open_until_the_work_changes(repository, server):
    await work(repository, bash("touch tax"))
    server.critic = [verdict({"kind": "missing", "text": "No rate is set."})]
    await then(repository, "/review")
    await work(repository, bash("git stash -u; git stash pop"))
    await repository.invoke("--worktree", "tax", "-p", "A new session.")
    assert "No rate is set" in (await then(repository, "/merge now")).stderr
    assert not has_landed(repository)
    await work(repository, bash("mv tax rate"))
    assert (await then(repository, "/merge now")).exit_code == 0


@pytest.mark.parametrize(
    ("squash", "status"), [("git reset --soft main && git commit -m Tax", 3), ("git rebase main", 0)]
)
async def test_a_squash_that_takes_back_the_users_commit_needs_a_look(repository, server, squash, status):
    await work(repository, bash("touch tax; git add tax; git commit -m Tax"))
    repository.put("NOTES.md", "Mine\n")
    commit(repository)
    await work(repository, bash(squash))
    assert (await then(repository, "/merge now")).exit_code == status
    assert (repository.root / "NOTES.md").exists()


async def test_a_file_that_is_no_longer_tracked_is_named_and_left_out_of_the_check(repository):
    await work(repository, bash("echo prices.txt >> .gitignore; git rm --cached prices.txt"), until="cat prices.txt")
    assert "no longer tracks prices.txt" in (await then(repository, "/merge now")).stderr
    assert "the commit leaves out: prices.txt" in (await then(repository, "/merge anyway")).stderr
    assert (repository.root / "prices.txt").exists()


async def test_a_link_into_the_worktree_needs_a_look(repository):
    await work(repository, bash("ln -s $PWD/prices.txt costs.txt"))
    await assert_needs_a_look(repository, "own path, which is gone after the merge: costs.txt")


async def test_a_check_that_fails_at_the_merge_takes_back_the_ticks_and_the_verdict(repository):
    await work(repository, bash("echo 1 > tax"), until="test -f tax -a -f prices.txt")
    git(repository.root, "mv", "prices.txt", "costs.txt")
    commit(repository)
    assert (await then(repository, "/merge now")).exit_code == 1
    shown = (await then(repository, "/diff")).output
    assert "The last check failed" in shown
    assert "a check has passed since" not in shown
    assert "not met" in (await repository.invoke("sessions")).output


async def test_a_secret_in_a_commit_is_remembered_without_its_variable(repository, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "Zp93Kd7Lq2Xw8Vn4Bm6Rt1")
    await work(repository, bash("echo $ACME_API_KEY > tape; git add tape; git commit -m Record"))
    monkeypatch.delenv("ACME_API_KEY")
    await assert_needs_a_look(repository, "a secret (tape")


async def test_a_check_that_always_exits_0_still_stops_a_merge(repository):
    await work(
        repository, bash("touch tax; echo 'test -f prices.txt && echo OK || echo FAILED' > test.sh"), until="sh test.sh"
    )
    git(repository.root, "mv", "prices.txt", "costs.txt")
    commit(repository)
    assert (await then(repository, "/merge now")).exit_code == 1
    assert not has_landed(repository)


@pytest.mark.parametrize(
    "pack",
    [
        "gzip log",
        "tar czf log.tgz log && rm log",
        f"{sys.executable} -m zipfile -c log.zip log && rm log",
        f"gzip -c log > in.gz; tar czf in.tgz in.gz; {sys.executable} -m zipfile -c log.zip in.tgz; rm log in.*",
    ],
)
async def test_a_secret_is_found_in_a_compressed_file(repository, monkeypatch, pack):
    monkeypatch.setenv("WORDS_TOKEN", "Zb1nKk3eEd5sSe7cRr9tZz2x")
    await work(repository, bash(f"(seq 500; echo $WORDS_TOKEN) > log; {pack}; head -c 40 log.* > cut.gz"))
    await assert_needs_a_look(repository, "a secret (log.")


@pytest.mark.parametrize("pack", ["seq 9999 | gzip | head -c 999", "head -c 70M /dev/zero | gzip"])
async def test_an_archive_that_cannot_be_read_to_its_end_is_named(repository, pack):
    await work(repository, bash(f"{pack} > log.gz"))
    await assert_needs_a_look(repository, "could not be searched for secrets (log.gz")


@pytest.mark.parametrize(("has_setup", "status"), [(True, 1), (False, 3)])
async def test_work_does_not_land_on_packages_that_the_base_has_since_upgraded(repository, has_setup, status):
    install = "mkdir -p node_modules; touch node_modules/.package-lock.json; cp package.json node_modules/dep"
    repository.put(".gitignore", "node_modules/\n")
    repository.put("package.json", '{"dependencies": {"dep": "6"}}')
    commit(repository)
    repository.set(worktree={"setup": install if has_setup else ""})
    done = await work(repository, bash("touch tax" if has_setup else f"{install}; touch tax"), until="grep -r 6 node*")
    assert done.exit_code == 0
    repository.put("package.json", '{"dependencies": {"dep": "8"}}')
    commit(repository)
    assert (await then(repository, "/merge")).exit_code == status
    assert not has_landed(repository)


async def test_work_does_not_land_if_its_dependencies_cannot_be_installed(repository):
    repository.put("requirements/base.txt", "dep==6")
    commit(repository)
    repository.set(worktree={"setup": "grep 6 requirements/base.txt"})
    await work(repository, bash("touch tax; echo dep==99 > requirements/base.txt"), until="test -e tax")
    assert "worktree.setup fails" in (await then(repository, "/merge")).stderr
    assert not has_landed(repository)


@pytest.mark.parametrize("check", ["API_TOKEN=%s sh test.sh", "sh test.sh db=postgres://app:%s@localhost/shop"])
async def test_a_merge_stores_no_secret_of_the_goals_check(repository, check):
    repository.put("test.sh", "test -e tax")
    commit(repository)
    await work(repository, bash("touch tax"), until=check % "r2Nv7Ty4Gk9Dm3Qa6Ws1")
    assert (await then(repository, "/merge")).exit_code == 0
    stored = "".join(map(Path.read_text, repository.config.settings.context_compact.transcript_dir.glob("*.jsonl")))
    assert "sh test.sh" in stored
    assert "r2Nv7Ty4" not in stored
    assert "[redacted'" not in stored


async def test_the_work_of_a_goal_that_was_stopped_needs_a_look(repository):
    repository.set(agent_loop={"max_iterations": 1})
    await work(repository, bash("touch tax"), until="test -e tax")
    await assert_needs_a_look(repository, "The goal is not met")
