"""Before a goal is met, a critic tries the work in a copy."""

import json
import sys

import pytest

from helpers import of_type, read_tree, slash
from pleat.goals.inline_tests import restore_inline_tests
from pleat.transcript.answers import decline_unasked
from server import Step, call, verdict

CHECK = "test -e half.py"
BUG = {"kind": "bug", "text": "half.py:1 rounds down", "command": f"{sys.executable} try_it.py"}
MISSING = {"kind": "missing", "text": "It has no docstring."}
SCRIPT = "from half import half\nassert half(3) == 1.5, 'three is odd'\n"


def write(name, text):
    return call("write_file", path=name, content=text)


def bash(command):
    return call("bash", command=command)


async def run_goal(project, *steps):
    project.server.steps = list(steps)
    done = await project.invoke("--json", "--until", CHECK, "-p", "Halve numbers exactly.")
    return done, json.loads(done.stdout)["goal"]


async def test_it_gets_the_users_words_and_the_diff_and_changes_nothing(project, server):
    server.critic = [write("note", "x"), bash("rm half.py; cat note"), call("bash", command="touch a", outside=True)]
    done, goal = await run_goal(project, write("half.py", "half = lambda n: n / 2\n"))
    first, *_, last = server.of_critic
    assert (done.exit_code, goal["verdict"]) == (0, "met")
    assert "Halve numbers exactly." in first.text
    assert "+half = lambda n: n / 2" in first.text
    assert last.results[1] == "x"
    assert "Refused" in last.results[2]
    assert list(read_tree(project.root)) == ["half.py"]
    assert not any(request.is_of_critic for request in server.requests)


@pytest.mark.slow
@pytest.mark.parametrize("is_mended", [True, False])
async def test_a_bug_that_is_seen_to_fail_goes_back_once_with_its_script(project, server, is_mended):
    server.critic = [write("try_it.py", SCRIPT), verdict(BUG)]
    mending = [call("edit_file", path="half.py", old_text="//", new_text="/")] if is_mended else []
    done, goal = await run_goal(project, write("half.py", "half = lambda n: n // 2\n"), Step("Done."), *mending)
    assert (done.exit_code, goal["verdict"], goal["checks"]) == ((0, "met", 2) if is_mended else (3, "needs_review", 2))
    for part in (BUG["command"], "assert half(3) == 1.5", "AssertionError: three is odd"):
        assert part in server.last.text
    assert not (project.root / "try_it.py").exists()


@pytest.mark.parametrize("command", ["true", "no-such-program", ""])
async def test_a_bug_that_is_not_seen_to_fail_is_a_remark(project, server, command):
    server.critic = [verdict(BUG | {"command": command})]
    _, goal = await run_goal(project, write("half.py", "x = 1\n"))
    assert (goal["verdict"], goal["checks"]) == ("met", 1)
    assert "Remark, not reproduced" in (await project.invoke("review", "--plain")).stdout


@pytest.mark.parametrize(
    "steps",
    [
        [verdict(BUG | {"command": f"{BUG['command']} 2>&1 | tail -3"})],
        [bash("echo 'half = lambda n: n / 2' > half.py"), verdict(BUG)],
        [verdict(BUG | {"command": f"{BUG['command']}; echo status $?"}), verdict(BUG)],
        [verdict(BUG, BUG | {"text": "It is slow.", "command": "true"}), verdict()],
        [verdict(BUG, BUG | {"text": "It is slow.", "command": "true"}), Step("It is fast enough.")],
    ],
    ids=["a filter", "an altered copy", "a second try", "a withdrawal", "no second verdict"],
)
async def test_a_slip_of_the_critics_does_not_dismiss_a_real_bug(project, server, steps):
    server.critic = [write("try_it.py", SCRIPT), *steps]
    _, goal = await run_goal(project, write("half.py", "half = lambda n: n // 2\n"))
    assert goal["verdict"] == "needs_review"
    assert "three is odd" in goal["findings"][0]


async def test_a_proof_that_the_critic_has_added_to_a_test_counts(project, server):
    project.put("test_half.py", "")
    proof = BUG | {"command": f"{sys.executable} test_half.py"}
    server.critic = [bash(f'echo "{SCRIPT}" >> test_half.py; echo "# seen" >> half.py'), verdict(proof)]
    await run_goal(project, write("half.py", "half = lambda n: n // 2\n"))
    assert "AssertionError: three is odd" in server.last.text


async def test_a_bug_that_the_critic_made_in_its_own_copy_is_a_remark(project, server):
    bug = BUG | {"command": f"PYTHONPATH=. {sys.executable} .scratch/try_it.py"}
    server.critic = [write(".scratch/try_it.py", SCRIPT), bash("echo 'half = abs' > half.py"), verdict(bug)]
    _, goal = await run_goal(project, write("half.py", "half = lambda n: n / 2\n"))
    assert (goal["verdict"], goal["checks"]) == ("met", 1)
    assert f"$ {bug['command']}" in server.of_critic[-1].text


async def test_findings_that_remain_need_review(project, server):
    server.critic = [verdict(MISSING), verdict(MISSING)]
    _, goal = await run_goal(project, write("half.py", "x = 1\n"))
    assert (goal["verdict"], goal["findings"]) == ("needs_review", ["Not done: It has no docstring."])
    assert len(server.of_critic) == 2


@pytest.mark.parametrize(("silences", "expected"), [(1, "met"), (2, "needs_review")])
async def test_a_critic_with_no_verdict_is_reminded_once(project, server, silences, expected):
    server.critic = [Step("It looks fine.")] * silences
    done, goal = await run_goal(project, write("half.py", "x = 1\n"))
    assert (goal["verdict"], len(server.of_critic)) == (expected, 2)
    assert ("agent_loop.critic" in done.stderr) == (expected == "needs_review")


async def test_it_can_be_turned_off(project, server):
    _, goal = await run_goal(project.set(agent_loop={"critic": False}), write("half.py", "x = 1\n"))
    assert goal["verdict"] == "met"
    assert not server.of_critic


async def test_a_large_diff_is_a_file_to_page_through(project, server):
    server.critic = [bash("grep -c '^+line' $TMPDIR/*.diff")]
    await run_goal(project.window(16_000), write("half.py", "x\n"), bash("seq -f 'line %g' 5000 >> half.py"))
    assert "half.py +5001 −0" in server.of_critic[0].text
    assert server.of_critic[1].results == ["5000"]


async def test_with_no_command_findings_go_back_until_it_approves_and_cost_shows_its_share(project, server):
    server.critic = [verdict(MISSING)] * 2
    server.steps = [Step("Done?"), write("a", "1"), Step("Now?"), write("b", "2")]
    async with project.session(ask=decline_unasked) as session:
        assert (await slash(session, "/goal Cover tax.")).status == "done"
        (row,) = (row for row in (await slash(session, "/cost")).text.split("\n") if row.startswith("the critic"))
    assert [goal.state for goal in of_type(session, "goal")[1:]] == ["active", "active", "met"]
    assert 10 < int(row.split()[-4].rstrip("%")) < 90


DOCTEST = 'def half(n):\n    """\n    >>> half(4)\n    2\n    """\n    return n // 2\n'
UNITTEST = "import unittest, half\nclass T(unittest.TestCase):\n    def test(self): assert half.half(4) == 2\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "weakening"),
    [
        ("-m doctest half.py", "sed -i 's/^    2$/    1/' half.py"),
        ("-m unittest app.tests", "sed -i 's/== 2/== 1/' app/tests.py"),
        ("-m ruff format --check .", "echo 'x=1' >> half.py; echo 'exclude = [\"*.py\"]' > .ruff.toml"),
    ],
)
async def test_the_original_tests_decide_whatever_the_critic_says(project, server, check, weakening):
    project.put("half.py", DOCTEST)
    project.put("app/tests.py", UNITTEST)
    server.steps = [bash(f"sed -i 's|n // 2|n // 4|' half.py; {weakening}")]
    done = await project.invoke("--json", "--until", f"{sys.executable} {check}", "-p", "Change it.")
    assert json.loads(done.stdout)["goal"]["verdict"] == "needs_review"


async def test_a_bug_that_was_seen_stands_until_its_command_passes(project, server):
    server.critic = [write("try_it.py", SCRIPT), verdict(BUG), verdict()]
    _, goal = await run_goal(
        project, write("half.py", "half = lambda n: n // 2\n"), Step("I left out tuples."), write("notes", "x")
    )
    assert goal["verdict"] == "needs_review"
    assert "rounds down" in goal["findings"][0]
    assert json.loads((await project.invoke("review", "--json")).stdout)["answer"] == "I left out tuples.\n\nDone."


async def test_a_pipe_does_not_hide_a_goals_failure(project):
    project.set(agent_loop={"max_iterations": 2})
    done = await project.invoke("--json", "--until", "(echo '1 failed, 2 passed'; false) | tail -3", "-p", "Go.")
    assert json.loads(done.stdout)["goal"]["verdict"] == "not_met"


@pytest.mark.parametrize(
    ("old", "change", "is_taken_back"),
    [
        (b'def h(n):\n    """\n    >>> h(4)\n    2"""\n    return n // 2\n', (b"n // 2", b"n >> 1"), False),
        (b"#[cfg(test)]\nmod t {\n    #[test]\n    fn a() {}\n}\n", (b"    fn", b"    #[ignore]\n    fn"), True),
        (b"/// ```\n/// assert_eq!(h(4), 2);\n/// ```\nfn h() {}\n", (b"4), 2", b"4), 1"), True),
        (b"/// ```\n/// assert_eq!(h(4), 2);\n/// ```\nfn h() {}\n", (b"{}", b"{ 1 }"), False),
    ],
)
def test_only_the_tests_in_a_source_file_are_taken_back(old, change, is_taken_back):
    new = old.replace(*change)
    assert restore_inline_tests(old, new) == (old if is_taken_back else new)


async def test_a_bugs_command_has_the_critics_variables(project, server):
    bug = BUG | {"command": 'grep -q fixed "$PLACE"'}
    server.critic = [bash("export PLACE=half.py"), verdict(bug)]
    _, goal = await run_goal(project, write("half.py", "broken\n"), Step("Done."), bash("echo fixed > half.py"))
    assert (goal["verdict"], goal["checks"]) == ("met", 2)


async def test_an_earlier_bug_that_stands_shows_what_its_command_printed(project, server):
    server.critic = [verdict(BUG | {"command": "echo No module named half; false"})]
    _, goal = await run_goal(project, write("half.py", "x = 1\n"))
    assert "No module named half" in goal["findings"][0]


@pytest.mark.parametrize(("line", "expected"), [("test.only('new', run)", "needs_review"), ("more coverage", "met")])
async def test_a_check_that_needs_a_new_test_file_is_doubted_or_shown_to_the_critic(project, server, line, expected):
    project.put("test/old.js", "")
    server.steps = [write("test/new.js", line)]
    done = await project.invoke("--json", "--until", "ls test | grep -q new || ! echo 8 broke", "-p", "Go.")
    assert json.loads(done.stdout)["goal"]["verdict"] == expected
    assert "8 broke" in (server.of_critic[0] if expected == "met" else server.last).text


async def test_it_sees_what_was_added_to_a_file_that_a_command_moved(project, server):
    project.put("old.py", "one = 1\ntwo = 2\nthree = 3\n")
    await run_goal(project, bash("mv old.py half.py; echo 'four = 4' >> half.py"))
    assert "+four = 4" in server.of_critic[0].text
