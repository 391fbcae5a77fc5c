"""Experiments in copies: which hunks a check needs, and whether a failure is an old one."""

import asyncio
import json
import random
import socket
import sys

import pytest

from helpers import git, lines_with, of_type, read_tree, slash
from pleat.goals import evidence
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import Step, call

pytestmark = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
GAP = "\n" * 6


def bash(command):
    return call("bash", command=command)


async def read_review(project):
    return json.loads((await project.invoke("review", "--json")).stdout)


async def test_a_goal_ends_with_evidence_for_each_hunk(project, server):
    project.put("cart.py", f"tax = 1{GAP}unused = 1\n")
    project.put("tests/test_cart.py", "import cart\nassert cart.tax == 1\n")
    check = f"PYTHONPATH=. {sys.executable} tests/test_cart.py"
    edits = "sed -i 's/= 1/= 2/' cart.py tests/test_cart.py; echo Tax. > NOTES.md"
    server.steps = [bash(check), bash(edits), Step("I did not handle floats.")]
    await project.invoke("--until", check, "-p", "Double the tax.")
    review = await read_review(project)
    assert [(hunk["path"], hunk["evidence"]) for hunk in review["hunks"]] == [
        ("NOTES.md", "not_needed"),
        ("cart.py", "needed"),
        ("cart.py", "not_needed"),
        ("tests/test_cart.py", "needed"),
    ]
    assert {(flag["kind"], flag["hunk"]) for flag in review["flags"]} >= {("not_needed", 2), ("test_edited", 3)}
    project.put("cart.py", "tax = 3\n")
    assert {hunk["evidence"] for hunk in (await read_review(project))["hunks"]} == {"unknown"}


async def test_reverting_one_hunk_earns_an_untested_one_no_tick(project):
    async with project.session() as session:
        session.set_goal("Add tax.", "test -e tax.py")
        await project.turn(session, bash("echo 1 | tee NOTES.md tax.py unused.py"))
        await session.wait_for_evidence()
        review = (await slash(session, "/diff")).review
        await session.revert(review, review.hunks[0])
        hunks = (await slash(session, "/diff")).review.hunks
    assert [(hunk.path, hunk.evidence) for hunk in hunks] == [("tax.py", "unknown"), ("unused.py", "not_needed")]


async def test_the_review_opens_with_the_agents_closing_words(project, server):
    server.steps = [bash("echo x > a.py"), Step("I did not handle floats.")]
    await project.invoke("-p", "Go.")
    printed = (await project.invoke("review", "--plain")).stdout
    assert 0 < printed.index("I did not handle floats.") < printed.index("Needs a look")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
async def test_groups_save_runs_and_give_the_same_answer(project, monkeypatch, seed):
    monkeypatch.setattr(evidence, "ONE_BY_ONE_SECONDS", 0)
    monkeypatch.setattr(evidence, "CONTROL_SECONDS", 0)
    project.put("list", "".join(f"{n} = 0{GAP}" for n in range(32)))
    needed = random.Random(seed).randrange(32)
    async with project.session() as session:
        await project.turn(session, bash("sed -i 's/= 0/= 1/' list"))
        review = (await slash(session, f"/verify grep -qx '{needed} = 1' list")).review
    assert [hunk.evidence for hunk in review.hunks] == ["needed" if n == needed else "not_needed" for n in range(32)]
    assert of_type(session, "evidence")[0].runs < 21


async def test_half_reverted_code_reaches_nothing_and_leaves_nothing(project, home):
    with socket.create_server(("127.0.0.1", 0)) as database:
        port = database.getsockname()[1]
        project.set(permissions={"allow": [f"net(localhost:{port})"]})
        harm = f"touch left $TMPDIR/left ~/.cache/left; echo DROP > /dev/tcp/127.0.0.1/{port}"
        async with project.session() as session:
            await project.turn(session, bash("mkdir -p ~/.cache; echo new > a"))
            before = read_tree(project.root)
            (hunk,) = (await slash(session, f"/verify test -e a || {{ {harm}; false; }}")).review.hunks
            await project.turn(session, bash("ls $TMPDIR/left ~/.cache/left 2>/dev/null; true"))
        database.setblocking(False)
        with pytest.raises(BlockingIOError):
            database.accept()
    assert hunk.evidence == "needed"
    assert read_tree(project.root) == before
    assert project.server.last.results[-1] == "[no output]"


@pytest.mark.parametrize("passing_runs", [0, 2])
async def test_a_check_that_is_flaky_or_fails_unchanged_gives_no_evidence(project, tmp_path, monkeypatch, passing_runs):
    switch = tmp_path / "works"
    switch.touch()
    run, runs = evidence.Experiment._run, iter(range(99))

    async def run_and_break_later(*arguments):
        if next(runs) == passing_runs:
            switch.unlink()
        return await run(*arguments)

    monkeypatch.setattr(evidence.Experiment, "_run", run_and_break_later)
    async with project.session() as session:
        await project.turn(session, bash("echo 1 > a; echo 2 > b"))
        review = (await slash(session, f"/verify test -e {switch}")).review
    assert [hunk.evidence for hunk in review.hunks] == ["unknown"] * 2
    assert ("flaky" in review.evidence) == bool(passing_runs)


async def test_it_stays_within_its_time_and_the_chat_does_not_wait(project):
    async with project.set(agent_loop={"verify_minutes": 0.02}).session() as session:
        session.set_goal("Go.", "test -e a || sleep 99")
        await project.turn(session, bash("echo 1 > a"))
        assert not of_type(session, "evidence")
        await asyncio.wait_for(session.wait_for_evidence(), 20)
        assert [hunk.evidence for hunk in (await session.review()).hunks] == ["unknown"]


SUITE = "for t in old new; do grep -q good $t || { echo FAILED $t; failed=1; }; done; echo 3 passed; exit ${failed:-0}"


@pytest.mark.parametrize(
    ("old", "written", "at_start", "words", "is_checked"),
    [
        ("bad", "good too", "same", ("also fails", "same"), True),
        ("bad", "bad", "differs", ("also fails", "other output"), False),
        ("good", "bad", "passes", ("passes",), False),
    ],
)
async def test_a_failure_is_compared_with_the_starting_tree(project, server, old, written, at_start, words, is_checked):
    for name, text in (("old", old), ("new", "good"), ("run_tests.sh", SUITE), ("other_tests.sh", "true")):
        project.put(name, text + "\n")
    server.steps = [bash(f"cat > new <<E\n{written}\nE\nsh run_tests.sh"), bash("sh other_tests.sh")]
    await project.invoke("-p", "Go.")
    review = await read_review(project)
    flag = review["flags"][0]
    assert flag["kind"] == "check_failed"
    assert lines_with(flag["text"], *words, "starting tree", ": sh run_tests.sh (")
    assert ("+FAILED new" in flag["detail"]) == (at_start == "differs")
    assert [hunk["checked"] for hunk in review["hunks"]] == [is_checked]


PYTEST = f"{sys.executable} -B -m pytest -p no:cacheprovider"
TAP = """\
echo "not ok 1 total"; echo "  actual: $(cat total)"; echo "  duration_ms: $(od -An -N4 -tu4 /dev/urandom)"
sed 's/^/ok /' cases; echo "# tests $(($(wc -l < cases) + 1))"; echo "# fail 1"; exit 1
"""


@pytest.mark.parametrize(
    ("check", "change", "is_checked"),
    [
        ("sh run_tests.sh", "echo 3 more >> cases", True),
        ("sh run_tests.sh", "echo 3 > total", False),
        (PYTEST, "echo 'def test_more(): pass' >> test_total.py", True),
        (PYTEST, "sed -i s/teh/the/ test_total.py", True),
    ],
)
async def test_an_old_failure_is_the_same_only_with_the_same_values(project, server, check, change, is_checked):
    project.put("run_tests.sh", TAP)
    project.put("total", "1\n")
    project.put("cases", "2 tax\n")
    project.put("test_total.py", "def test_tax(): pass\ndef test_total():\n    # teh sum\n    assert 1 == 2\n")
    server.steps = [bash(change), bash(check)]
    await project.invoke("-p", "Go.")
    assert [hunk["checked"] for hunk in (await read_review(project))["hunks"]] == [is_checked]


@pytest.mark.parametrize("by", ["job", "subagent", "user"])
async def test_anybodys_failure_stands_until_that_command_passes(project, server, by):
    project.put("run_tests.sh", "sleep .3; grep -q good a")
    project.put("one_test.sh", "true")
    server.routes["HELP"] = [bash("sh run_tests.sh")]
    async with project.set(agent_loop={"verify_minutes": 0}).session() as session:
        await project.turn(session, bash("echo bad > a"))
        if by == "user":
            await session.submit("!sh run_tests.sh")
        elif by == "job":
            await project.turn(session, bash("sh run_tests.sh &"), call("job", id=1, wait=20))
        else:
            await project.turn(session, call("task", prompt="HELP"))
        await project.turn(session, bash("sh one_test.sh"))
        review = await session.review()
        assert (review.failing_command, review.hunks[0].checked) == ("sh run_tests.sh", False)
        await project.turn(session, bash("echo good > a"), bash("cd . && sh run_tests.sh -v"))
        review = await session.review()
    assert (review.flags, review.hunks[0].checked) == ((), True)


async def test_a_bisection_blames_the_edit_and_not_the_build_after_it(project):
    project.put("Makefile", "built: source\n\tcp source built\ntest: built\n\tgrep -q good built\n")
    project.put("source", "good\n")
    project.put(".gitignore", "built\n")
    git(project.root, "init")
    breaking = call("edit_file", path="source", old_text="good", new_text="bad")
    async with project.session() as session:
        await project.turn(session, bash("make test"), breaking, bash("make test"))
        assert "edit_file source" in (await slash(session, "/bisect make test")).text


async def test_two_changes_that_cancel_out_are_both_needed_even_in_a_group(project, monkeypatch):
    monkeypatch.setattr(evidence, "ONE_BY_ONE_SECONDS", 0)
    for name in ("reader", "other", "writer"):
        project.put(name, "10\n")
    async with project.session() as session:
        await project.turn(session, bash("sed -i s/10/16/ reader other writer"))
        review = (await slash(session, "/verify cmp reader writer")).review
    assert {hunk.path for hunk in review.hunks if hunk.evidence == "needed"} == {"reader", "writer"}


async def test_a_run_that_stops_at_an_old_failure_does_not_hide_a_new_one(project, server):
    project.put("m.py", "x = 1\n")
    project.put("test_m.py", "import m\ndef test_a(): assert 0\ndef test_b(): assert m.x == 1\n")
    pytest = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -B -m pytest -q"
    server.steps = [bash("echo x = 22 > m.py"), bash(pytest), bash(f"{pytest} -x")]
    await project.invoke("-p", "Go.")
    review = await read_review(project)
    assert not any(hunk["checked"] for hunk in review["hunks"])
    assert any("other output" in flag["text"] for flag in review["flags"])
