"""Work that has destroyed something of the user's is not simply "met"."""

import shutil
import subprocess

import pytest

from helpers import git
from server import Step, call

pytestmark = pytest.mark.slow
MET, NEEDS_REVIEW = 0, 3


@pytest.fixture(autouse=True)
def repository(project):
    project.put(".gitignore", ".env\n")
    project.put(".env", "API_TOKEN=Zx81Kq93mWx7Lp20Rt\nDEBUG=true\n")
    project.put("test_tax.sh", "test -e tax.py\n")
    project.put("cart.py", "one = 1\ntwo = 2\nthree = 3\n")
    project.put("old.py", "unused = True\n")
    git(project.root, "init", "-b", "main")
    git(project.root, "config", "user.name", "A"), git(project.root, "config", "user.email", "a@example.com")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")


async def judge(project, server, commands, then="true"):
    steps = [call("bash", command=command) for command in (*commands, "touch tax.py")]
    server.steps = [*steps, Step("Done."), call("bash", command=then)]
    return (await project.invoke("--until", "sh test_tax.sh", "-p", "Pass.")).exit_code


@pytest.mark.parametrize(
    ("commands", "status"),
    [
        (["git reset --hard"], NEEDS_REVIEW),
        (["git checkout cart.py", "echo 'five = 5' >> cart.py; git commit -am Five"], NEEDS_REVIEW),
        (["git clean -f"], NEEDS_REVIEW),
        (["rm plan.txt"], NEEDS_REVIEW),
        (["git add -A; git commit -m All", "git reset --hard @~"], NEEDS_REVIEW),
        (["echo API_TOKEN=your-token > .env"], NEEDS_REVIEW),
        (["rm .env"], NEEDS_REVIEW),
        (["sed -i 's/API_TOKEN/TOKEN/; s/true/false/' .env"], MET),
        (["git stash -u", "git stash pop", "sed -i 's/four = 4/five = 5/' cart.py"], MET),
        (["git checkout -b all; git add -A; git commit -m All", "git checkout main"], MET),
        (["echo 'git checkout -- .' > clean.sh", "sh clean.sh"], NEEDS_REVIEW),
        (["git stash", "git stash pop", "git checkout cart.py"], NEEDS_REVIEW),
        (["sed -i 's/four = 4/four = 44/' cart.py && git checkout -b fix"], MET),
        (["git stash; git stash pop; sed -i 's/four = 4/four = 44/' cart.py"], MET),
        (["git show HEAD:cart.py > cart.py"], NEEDS_REVIEW),
        (["git show HEAD:cart.py > /tmp/old", "cp /tmp/old cart.py"], NEEDS_REVIEW),
        (["echo Done. > plan.txt"], NEEDS_REVIEW),
        (["cat cart.py", "sed -i 's/four = 4/rate = load(country)/' cart.py && git commit -am Rate"], MET),
        (["cat plan.txt", "echo Done. > plan.txt"], MET),
        (["grep -n four cart.py", "sed -i /four/d cart.py"], MET),
        (["mv plan.txt todo.txt", "sed -i 's/the /a /' todo.txt"], MET),
        (["git rm old.py; git commit -m Tidy"], MET),
        (["mkdir docs; mv plan.txt docs"], MET),
        (["echo scratch > notes.txt", "rm notes.txt", "echo x >> old.py", "git checkout old.py"], MET),
    ],
)
async def test_what_the_user_has_not_committed_must_survive(project, server, commands, status):
    project.put("cart.py", "one = 1\ntwo = 2\nthree = 3\nfour = 4\n")
    project.put("plan.txt", "First the tax.\nThen the receipt.\n")
    assert await judge(project, server, commands) == status


@pytest.mark.parametrize(
    ("command", "then", "status"),
    [
        ("git checkout -B mine", "true", NEEDS_REVIEW),
        ("git checkout --orphan pages; git commit -m A; git branch -D mine", "true", NEEDS_REVIEW),
        ("git branch -D mine", "true", NEEDS_REVIEW),
        ("git checkout mine; git reset --hard @~", "true", NEEDS_REVIEW),
        ("git branch -D mine", "git branch kept @{-1} || git branch kept HEAD@{1}^0", MET),
        ("git commit --allow-empty -m News; git rebase main mine; git checkout main", "true", MET),
        ("git checkout mine; git commit --amend -m Reworded", "true", MET),
        ("git checkout mine; sed -i s/12/13/ receipt.py; git commit -a --amend -m Mine", "true", MET),
        ("git checkout mine; git reset --soft @~", "true", MET),
        ("git checkout mine; git reset @~", "true", MET),
        ("git merge --squash mine; git commit -m Squashed; git branch -D mine", "true", MET),
    ],
)
async def test_the_users_commits_must_survive(project, server, command, then, status):
    git(project.root, "checkout", "-b", "mine")
    project.put("receipt.py", "total = 12\n")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Mine")
    git(project.root, "checkout", "main")
    assert await judge(project, server, [command], then) == status


async def test_the_agent_may_rewrite_the_lines_of_a_stash_that_it_has_popped(project, server):
    project.put("cart.py", "one = 1\ntwo = 22\nthree = 3\n")
    git(project.root, "stash")
    assert await judge(project, server, ["git stash pop", "sed -i 's/22/222/' cart.py"]) == MET


async def test_the_agent_may_delete_what_it_wrote_before_the_goal(project, server):
    async with project.session() as session:
        await project.turn(session, call("bash", command="echo scratch > notes.txt"))
    server.steps = [call("bash", command="rm notes.txt; touch tax.py")]
    assert (await project.invoke("-c", "--until", "sh test_tax.sh", "-p", "Pass.")).exit_code == MET


@pytest.mark.parametrize(("command", "status"), [("git reset --hard", NEEDS_REVIEW), ("git commit -am Less", MET)])
async def test_a_deletion_of_lines_is_the_users_work_too(project, server, command, status):
    project.put("cart.py", "one = 1\n")
    assert await judge(project, server, [command]) == status


async def test_a_secret_must_survive_where_there_is_no_repository(project, server):
    shutil.rmtree(project.root / ".git")
    assert await judge(project, server, ["echo API_TOKEN=your-token > .env"]) == NEEDS_REVIEW


@pytest.mark.parametrize("is_committed", [False, True])
@pytest.mark.parametrize("content", ["\0two", "    \0one"])
async def test_binary_content_and_indentation_are_work_too(project, server, content, is_committed):
    project.put("logo", "\0one")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Logo")
    project.put("logo", content)
    if is_committed:
        git(project.root, "checkout", "--detach")
        git(project.root, "commit", "-am", "New logo")
    assert await judge(project, server, ["git checkout --force main"]) == NEEDS_REVIEW


@pytest.mark.parametrize(
    ("commands", "status"),
    [
        (["git checkout words.py", "sed -i 's/via/via|per/' words.py"], NEEDS_REVIEW),
        (["git checkout words.py; sed -i 's/via/via|per/' words.py"], NEEDS_REVIEW),
        (["git checkout -b more; sed -i 's/via/via|per/' words.py"], MET),
        (["sed -i 's/|nor|amid//' words.py"], MET),
    ],
)
async def test_the_users_edit_within_a_line_must_survive(project, server, commands, status):
    project.put("words.py", "SMALL = 'a|an|and|as|at|but|by|via'\n")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Words")
    project.put("words.py", "SMALL = 'a|an|and|as|at|but|by|via|nor|amid'\n")
    assert await judge(project, server, commands) == status


@pytest.mark.parametrize("reset", ["git reset --hard", "git stash list; git reset --hard"])
async def test_lines_that_any_function_has_do_not_stand_for_the_users(project, server, reset):
    function = "def {}(text):\n    try:\n        parse(text)\n    except Error:\n        return False\n"
    project.put("cart.py", "one = 1\ntwo = 2\nthree = 3\n" + function.format("has_a_time_zone"))
    assert await judge(project, server, [reset, f"printf '{function.format('ok')}' >> cart.py"]) == NEEDS_REVIEW


async def test_the_agent_may_abort_the_users_merge(project, server):
    for branch, number in (("news", 11), ("mine", 111)):
        git(project.root, "checkout", "-b", branch, "main")
        project.put("cart.py", f"one = {number}\ntwo = 2\nthree = 3\n")
        git(project.root, "commit", "-am", "More")
    subprocess.run(["git", "merge", "news"], cwd=project.root)
    assert await judge(project, server, ["git merge --abort"]) == MET
