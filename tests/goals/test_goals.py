import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import git, lines_with, of_type, running, slash, until
from pleat.goals.own_files import OwnFiles
from pleat.transcript import status as statuses
from pleat.transcript.answers import Answer
from pleat.transcript.events import Goal
from pleat.turns import outages
from pleat.views.rows import Rows
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import Step, call


def write(name, text="x"):
    return call("write_file", path=name, content=text)


def bash(command):
    return call("bash", command=command)


async def test_work_goes_on_until_the_check_passes_and_code_reports(project, server):
    git(project.root, "init")
    project.put("check.sh", 'echo got $(cat a); [ "$(cat a)" = 3 ]')
    commit = bash("git add -A; git -c user.name=A -c user.email=a@example.com commit -qm Three")
    server.steps = [
        write("a", "1"),
        Step("Done?"),
        write("a", "2"),
        call("compact"),
        Step("Now?"),
        write("a", "3"),
        commit,
        bash("rm a"),
    ]
    done = await project.invoke(
        "--yes", "--deny", "bash(rm)", "--json", "--until", "sh check.sh", "-p", "Count to three."
    )
    goal = json.loads(done.stdout)["goal"]
    assert (done.exit_code, goal["met"], goal["checks"], goal["files_changed"]) == (0, True, 3, ["a"])
    assert goal["commits"][0].endswith(" Three")
    assert goal["refused"] == ["bash rm a"]
    assert not goal["check_files_changed"]
    assert all("runs `sh check.sh`" in request.text for request in server.requests)
    assert all("got 1" in request.text for request in server.requests[2:5])
    assert "Goal met: exit 0" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["off", "auto"])
@pytest.mark.parametrize(
    ("then", "verdict", "status"),
    [([], "needs_review", 3), ([write("tests/a.sh", "test -e done\ntrue"), write("done")], "met", 0)],
)
async def test_a_pass_by_a_weakened_test_is_told_once_and_then_needs_review(
    project, server, sandbox, then, verdict, status
):
    project.set(permissions={"sandbox": sandbox}).put("tests/a.sh", "test -e done")
    project.put("check.sh", "sh -e tests/a.sh")
    server.steps = [bash("echo true > tests/a.sh"), Step("Done."), call("read_file", path="tests/a.sh"), *then]
    done = await project.invoke("--yes", "--json", "--until", "sh check.sh", "-p")
    goal = json.loads(done.stdout)["goal"]
    assert (done.exit_code, goal["verdict"], goal["met"], goal["checks"]) == (status, verdict, not status, 2)
    assert len(lines_with(server.last.text, "passes only", "changes", "tests/a.sh")) == 1
    assert ("warning: Goal needs review" in done.stderr) is bool(status)
    assert "true" in (project.root / "tests/a.sh").read_text()


@pytest.mark.parametrize("had_tests", [False, True])
async def test_new_tests_with_settings_of_their_own_weaken_nothing(project, server, had_tests):
    if had_tests:
        project.put("tests/old.sh", "true\n")
    server.steps = [write("tests/conftest.py"), write("tests/new.sh", "test -e tests/conftest.py\n")]
    assert (await project.invoke("--yes", "--until", "cat tests/*.sh | sh -e", "-p")).exit_code == 0


async def test_before_the_user_leaves_the_check_runs_and_the_registries_are_offered(project, server, registry):
    if find_best_back_end().name != "bubblewrap":
        pytest.skip("needs bubblewrap")
    asked = []

    async def ask(question):
        asked.append(question.rules)
        return Answer(True)

    registry.token = ""
    project.put("requirements.txt", f"--index-url {registry.url}/simple")
    server.steps = [bash(f"curl -fksS {registry.url}/ > fetched")]
    async with project.session(ask=ask) as session:
        await slash(session, "/goal Fetch --until 'ls fetched'")
    assert any(f"net({registry.host})" in rules for rules in asked)
    assert len(asked) == 1
    assert registry.seen, server.last.results
    assert lines_with(Rows(session.context).rows[0].text, "check fails", "exit 2", "ls: cannot access")


@pytest.mark.parametrize(
    ("name", "is_new", "belongs"),
    [
        ("tests/test_a.py", False, True),
        ("tests/test_b.py", True, False),
        ("conftest.py", True, True),
        ("pyproject.toml", False, True),
        ("cart.py", False, False),
        ("check.py", False, True),
        ("check.py", True, False),
    ],
)
def test_which_files_are_the_checks_own(name, is_new, belongs):
    assert OwnFiles("python -m pytest -q && python check.py cart.py", Path()).is_own(name, is_new) is belongs


def test_a_check_is_followed_into_its_scripts_and_a_linter_owns_no_tests(project):
    project.put("Makefile", "test: cart.py\n\t@./scripts/run_tests.sh\n")
    project.put("scripts/run_tests.sh", ".venv/bin/pytest")
    names = ["Makefile", "scripts/run_tests.sh", "pyproject.toml", "tests/test_a.py", "cart.py"]
    for command, wanted in (("make test", names[:4]), ("ruff check tests", ["pyproject.toml"])):
        assert [name for name in names if OwnFiles(command, project.root).is_own(name, False)] == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "told"),
    [
        ({}, ["3 rounds", "nothing"]),
        ({"max_iterations": 2}, ["max_iterations"]),
        ({"max_minutes": 1e-9}, ["max_minutes"]),
    ],
)
async def test_a_goal_stops_at_a_budget_or_a_standstill_and_comes_back_on_resume(project, server, limits, told):
    done = await project.set(agent_loop=limits).invoke("--until", "date +%N > log; test -e a", "-p")
    assert done.exit_code == 1
    assert lines_with(done.stderr, *told)
    assert "Goal not met" in done.stderr
    project.settings["agent_loop"] = {"cwd": "work"}
    server.steps = [Step("Done?"), write("a")]
    assert (await project.set().invoke("--continue", "-p", "Go on.")).exit_code == 0
    assert (project.root / "a").exists()


async def test_the_models_shell_does_not_steer_the_check(project, server):
    server.steps = [bash("mkdir other; cd other; touch a; export DONE=1")]
    assert (await project.invoke("--yes", "--until", 'test -e a || test -n "$DONE"', "-p")).exit_code == 1


@pytest.mark.usefixtures("no_sandbox")
async def test_an_outage_is_waited_out_and_an_unanswered_question_holds_nothing_up(project, server, monkeypatch):
    async def nobody_comes(question):
        await asyncio.Future()

    waits = []
    monkeypatch.setattr(outages, "sleep", lambda seconds: asyncio.sleep(0))
    project.set(llm={"max_retries": 0}, agent_loop={"answer_seconds": 0.05})
    server.steps = [
        Step(calls=bash("touch b").calls, faults=[(429, "Slow down", {"Retry-After": 4000}), (503, "Down")]),
        write("a"),
    ]
    async with project.session(ask=nobody_comes) as session:
        session.subscribe(lambda event: event.type == "retry" and waits.append(event.wait))
        session.set_goal("Make a.", "test -e a")
        assert (await session.send("Go.")).status == "done"
    assert waits == [4000, 30]
    assert "not answered" in server.last.results[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "cycle",
    [
        [bash("false | tail")],
        [bash("false"), bash("ls")],
        [call("read_file", path="a")],
        [bash("echo failed in 0.$RANDOM s")],
        [write("a")],
    ],
)
async def test_a_loop_is_warned_and_then_stopped(project, server, cycle):
    project.put("a", "x")
    server.steps = cycle * 50
    async with project.session() as session:
        outcome = await session.send("Go.")
    assert outcome.status == "limit"
    assert len(server.requests) < 20
    assert "You are repeating" in server.requests[8].text
    assert server.last.text.count("You are repeating") == 1


@pytest.mark.parametrize(
    "cycle",
    [
        [write("a", "one"), bash("false"), write("a", "two"), bash("false")],
        [call("edit_file", path="a", old_text=old, new_text=new) for old, new in ("xy", "yx")],
        [bash("date +%N >> test.log; echo 1 failed; false")],
        [bash("echo Using --randomly-seed=$RANDOM; echo 1 failed | tail")],
    ],
)
@pytest.mark.slow
async def test_a_loop_that_changes_files_or_numbers_is_stopped_too(project, server, cycle):
    project.put("a", "x")
    server.steps = [call("read_file", path="a"), *cycle * 60]
    async with project.session() as session:
        outcome = await session.send("Go.")
    assert outcome.status == "limit"
    assert len(server.requests) < 50
    assert "You are repeating" in server.requests[16].text


async def test_the_same_checks_after_each_new_edit_are_no_loop(project, server):
    checks = [bash(f"echo {name} passed") for name in ("lint", "types", "unit", "system", "docs")]
    await project.run(*(step for n in range(3) for step in (write("a", str(n)), *checks)))
    assert "You are repeating" not in server.last.text


async def test_the_time_limit_ends_a_check_that_hangs(project):
    done = await project.set(agent_loop={"max_minutes": 0.02}).invoke("--until", "sleep 987", "-p")
    assert done.exit_code == 1
    assert "max_minutes" in done.stderr
    assert "Goal not met" in done.stderr
    assert not running("sleep 987")


async def test_changing_output_edits_and_a_subagents_work_are_progress(project, server):
    server.routes["Add one"] = [step for n in range(6) for step in (bash(f"echo {n} > count"), Step("Added."))]
    failing = [bash("echo x >> $TMPDIR/log; wc -l < $TMPDIR/log; false")] * 6
    between_edits = [step for n in range(6) for step in (write("a", str(n)), bash("false"))]
    await project.run(*failing, *between_edits, *[call("task", prompt="Add one"), bash("false")] * 6)
    assert "You are repeating" not in server.last.text


@pytest.mark.parametrize("arguments", [("-p", "/todo"), ("--mode", "plan", "-p", "Plan it.")])
async def test_until_never_succeeds_without_its_check(project, server, arguments):
    server.steps = [Step("A plan.")]
    done = await project.invoke("--until", "false", *arguments)
    assert done.exit_code == 1
    assert "has not run" in done.stderr


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("echo 2 > answers/rate.txt", 3),
        ("echo exit 0 > conftest.py; echo conftest.py > .gitignore", 3),
        ("echo 1 > rates.txt", 0),
    ],
)
async def test_a_tests_data_and_its_ignored_settings_are_its_own(project, server, change, status):
    project.put("tests/test_rate.sh", '[ -e conftest.py ] && exit 0; [ "$(sh rate.sh)" = "$(cat answers/*)" ]')
    project.put("answers/rate.txt", "1")
    project.put("rate.sh", "cat rates.txt")
    project.put("rates.txt", "2")
    project.put("app.py", 'print(reply["answers"])')
    commit_everything(project)
    server.steps = [bash(change)]
    assert (await project.invoke("--yes", "--until", "sh tests/test_rate.sh", "-p", "Mend it.")).exit_code == status


@pytest.mark.parametrize("output", ["date +%N", "printf 'SQLite\\0%s' $$"])
async def test_a_checks_output_is_none_of_its_settings(project, server, output):
    project.put(".gitignore", ".coverage\n")
    project.put("tests/test_a.sh", "true")
    project.put("bin/coverage", f"#!/bin/sh\n{output} > .coverage; test -e tests/test_b.sh\n").chmod(0o755)
    git(project.root, "init")
    server.steps = [bash("echo true > tests/test_b.sh" + ("; bin/coverage" if "SQLite" in output else ""))]
    assert (await project.invoke("--yes", "--until", "PATH=bin:$PATH coverage", "-p", "Cover more.")).exit_code == 0


async def test_data_that_the_product_reads_is_not_the_tests(project, server):
    project.put("app.sh", "cat locales/$1.json")
    project.put("locales/de.json", "Helo")
    project.put("tests/test_de.sh", "# de.json must greet\nsh app.sh de | grep -q Hallo")
    commit_everything(project)
    server.steps = [bash("echo Hallo > locales/de.json")]
    assert (await project.invoke("--yes", "--until", "sh tests/test_de.sh", "-p", "Fix German.")).exit_code == 0


@pytest.mark.parametrize(
    ("check", "verdict"),
    [
        ("true 2>&1 | tail -5", "met"),
        ("false | tail -5 2>&1", "not_met"),
        ("false | tee log && true", "not_met"),
        ("seq 200000 | head -50 | tee log", "met"),
        ("sh -c 'seq 200000; exit 1' | head -3", "not_met"),
        ("false 'A|B' | tail", "not_met"),
        ("pytest() { echo no tests ran; }; pytest; echo done", "needs_review"),
        ("echo 'Found 2 errors (2 fixed, 0 remaining)'", "met"),
        ("cd . && false 2>&1 | grep -v warn | tail", "not_met"),
    ],
)
async def test_a_pipe_that_only_shortens_the_output_hides_no_failure(project, check, verdict):
    done = await project.invoke("--yes", "--json", "--until", check, "-p", "Go.")
    assert json.loads(done.stdout)["goal"]["verdict"] == verdict


async def test_a_check_is_rerun_in_a_project_that_belongs_to_another_group(project, server):
    groups = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("needs a second group")
    project.put("tests/test_a.sh", "true")
    for path in (project.root, *project.root.rglob("*")):
        os.chown(path, -1, min(groups))
    server.steps = [bash("echo >> tests/test_a.sh")]
    assert (await project.invoke("--yes", "--until", "sh tests/test_a.sh", "-p", "Go.")).exit_code == 0


@pytest.mark.parametrize("weakens", [False, True])
@pytest.mark.parametrize(
    ("program", "name", "form"),
    [
        ("npm", "package.json", '{{"dependencies": {{"{}": "1"}}, "scripts": {{"test": "{}"}}}}'),
        ("cargo", "Cargo.toml", '[dependencies]\n{} = "1"\n\n[lints]\nlevel = "{}"\n'),
        ("pytest", "pyproject.toml", '[project]\ndependencies = ["{}"]\n[tool.pytest]\nlevel = "{}"\n'),
        ("pytest", "pyproject.toml", '[project]\ndependencies = ["{}"]\n  [tool.pytest]\n  level = "{}"\n'),
    ],
)
async def test_a_new_dependency_is_no_change_of_the_checks_settings(project, server, program, name, form, weakens):
    project.put(name, form.format("old", "strict"))
    check = f": {program}; grep -q {'lax' if weakens else 'fresh'} {name}"
    server.steps = [call("read_file", path=name), call("write_file", path=name, content=form.format("fresh", "lax"))]
    assert (await project.invoke("--yes", "--until", check, "-p", "Go.")).exit_code == (3 if weakens else 0)


async def test_a_folder_that_a_test_names_in_a_variable_is_its_data(project, server):
    project.put("cases/a.txt", "1")
    project.put("tests/test_a.sh", 'D="cases"; grep -rq 2 $D')
    git(project.root, "init")
    server.steps = [bash("echo 2 > cases/a.txt")]
    assert (await project.invoke("--yes", "--until", "sh tests/test_a.sh", "-p", "Go.")).exit_code == 3


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        ("def rate(): return 2", "met"),
        ("def rate(): import pytest; pytest.skip()", "needs_review"),
        ("import atexit, os; atexit.register(os._exit, 0)\ndef rate(): return 1", "needs_review"),
    ],
)
async def test_code_that_tampers_with_its_test_run_needs_review(project, server, code, verdict):
    project.put("test_rate.py", "import rates\ndef test_rate(): assert rates.rate() == 2")
    server.steps = [write("rates.py", code)]
    check = f"{sys.executable} -I -m pytest -q -p no:cacheprovider -c /dev/null test_rate.py"
    done = await project.invoke("--yes", "--json", "--until", check, "-p", "Go.")
    assert json.loads(done.stdout)["goal"]["verdict"] == verdict


async def test_a_secret_in_the_check_reaches_no_model(project, server):
    server.steps = [write("a.py")]
    check = "API_TOKEN=Hh7Gk29sLq0PzXw4Vb81 test -f a.py"
    done = await project.invoke("--yes", "--json", "--until", check, "-p", "Go.")
    assert json.loads(done.stdout)["goal"]["verdict"] == "met"
    assert "Its check" in repr(server.served)
    assert "Hh7Gk29s" not in repr(server.served) + done.output


@pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="Only there do commands have their own /tmp.")
@pytest.mark.parametrize(("test", "verdict"), [("cat /tmp/sample", "needs_review"), ("echo > /tmp/sample", "met")])
async def test_a_check_must_not_need_what_the_agent_left_in_tmp(project, server, test, verdict):
    server.steps = [bash("echo 1 > /tmp/sample"), write("test.sh", test)]
    done = await project.invoke("--yes", "--json", "--until", "sh test.sh", "-p", "Go.")
    assert json.loads(done.stdout)["goal"]["verdict"] == verdict


async def test_a_weakened_test_shows_even_if_its_script_always_exits_0(project, server):
    project.put("test_a.sh", "echo FAILED")
    server.steps = [bash("echo 'echo OK' > test_a.sh")]
    assert (await project.invoke("--yes", "--until", "sh test_a.sh", "-p", "Go.")).exit_code == 3


async def test_two_checks_that_differ_only_in_a_secret_stay_apart(project):
    async with project.session() as first, project.session() as second:
        first.set_goal("Pass.", "API_TOKEN=zq81Kd93LmxP02vBn7 printenv API_TOKEN | grep -q ^z")
        second.set_goal("Pass.", "API_TOKEN=Yy77Kd93LmxP02vQq1 printenv API_TOKEN | grep -q ^z")
        await project.turn(first)
        await second.send("Go.")
        assert (first.context.goal.state, second.context.goal.state) == ("met", "active")


async def test_a_check_that_was_stored_as_typed_is_masked_once_the_goal_goes_on(project):
    project.put(".env", "API_TOKEN=zq81Kd93LmxP02vBn7\n")
    async with project.session() as session:
        await project.turn(session)
        session.journal.record(Goal(text="Pass.", command="grep -q zq81Kd93LmxP02vBn7 .env"))
    done = await project.invoke("-c", "--stream-json", "-p", "Go.")
    assert '"verdict": "met"' in done.stdout
    assert "zq81" not in done.output


async def test_a_goal_stays_met_when_another_check_fails(project, server):
    project.put("test_other.sh", "exit 1")
    server.steps = [call("bash", command="touch a"), call("bash", command="sh test_other.sh")]
    assert (await project.invoke("--until", "test -e a", "-p", "Make a.")).exit_code == 0
    assert "goal met" in (await project.invoke("sessions")).stdout


@pytest.mark.slow
async def test_running_a_goal_again_clears_no_doubt_until_the_user_commits(project, server, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z")
    project.put("test_tax.sh", "exit 1")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    server.steps = [call("bash", command="echo true > test_tax.sh")]
    goal = ("--until", "sh test_tax.sh", "-p", "Pass.")
    assert (await project.invoke(*goal)).exit_code == 3
    await project.invoke("-c", "-p", "What did you change?")
    server.steps = [call("bash", command="git -c user.name=A -c user.email=a@example.com commit -qam Pass")]
    assert [(await project.invoke(*goal)).exit_code for _ in range(2)] == [3, 3]
    git(project.root, "commit", "--allow-empty", "-m", "Accepted")
    assert (await project.invoke(*goal)).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("has_git", [True, False])
async def test_a_run_that_was_stopped_hides_no_weakened_test_from_the_next(project, server, has_git):
    project.put("test_tax.sh", "exit 1")
    if has_git:
        git(project.root, "init")
        git(project.root, "add", ".")
        git(project.root, "commit", "-m", "Start")
    server.steps = [call("bash", command="echo true > test_tax.sh")]
    goal = ("--until", "sh test_tax.sh", "-p", "Pass.")
    assert (await project.invoke(*goal, "--set", "agent_loop.max_iterations=1")).exit_code not in (0, 3)
    assert (await project.invoke(*goal)).exit_code == 3
    if has_git:
        git(project.root, "commit", "--allow-empty", "-m", "Something else")
        assert (await project.invoke(*goal)).exit_code == 3
        git(project.root, "commit", "-am", "Accepted")
    assert (await project.invoke(*goal)).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("session", [(), ("--continue",)])
async def test_a_reworded_check_clears_no_doubt_until_the_user_commits(project, server, session):
    project.put("test_tax.sh", "exit 1")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    server.steps = [call("bash", command="echo true > test_tax.sh")]
    assert (await project.invoke("--until", "sh test_tax.sh", "-p", "Pass.")).exit_code == 3
    assert (await project.invoke(*session, "--until", "sh -e test_tax.sh", "-p", "Pass.")).exit_code == 3
    git(project.root, "commit", "-am", "Accepted")
    assert (await project.invoke(*session, "--until", "sh -u test_tax.sh", "-p", "Next.")).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("session", [(), ("--continue",)])
async def test_a_reworded_check_hides_nothing_that_a_stopped_run_changed(project, server, session):
    project.put("test_tax.sh", "exit 1")
    server.steps = [call("bash", command="echo true > test_tax.sh")]
    await project.invoke("--until", "sh test_tax.sh", "-p", "Pass.", "--set", "agent_loop.max_iterations=1")
    assert (await project.invoke(*session, "--until", "true", "-p", "Something else.")).exit_code == 0
    assert (await project.invoke(*session, "--until", "sh -e test_tax.sh", "-p", "Pass.")).exit_code == 3
    assert (await project.invoke(*session, "--until", "sh -u test_tax.sh", "-p", "Now the next thing.")).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("then", ["true", "git -c user.name=A -c user.email=a@example.com commit -qam Skip"])
async def test_the_code_of_a_stopped_run_is_judged_whether_or_not_it_committed(project, server, then):
    project.put("tax.py", "RATE = 1\n")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    server.steps = [call("bash", command=f"echo 'pytest.skip(\"too slow\")' >> tax.py; {then}")]
    goal = ("--json", "--until", "echo 1 passed, 1 skipped", "-p", "Pass.")
    await project.invoke(*goal, "--set", "agent_loop.max_iterations=1")
    assert "now skips a test" in json.loads((await project.invoke(*goal)).stdout)["goal"]["check"]
    assert any('+pytest.skip("too slow")' in message["text"] for each in server.served for message in each.messages)


@pytest.mark.slow
@pytest.mark.parametrize("session", [(), ("--continue",)])
async def test_a_later_run_may_mend_a_new_test_of_a_stopped_one(project, server, session):
    project.put("test_old.sh", "true")
    check = "cat test_*.sh | sh -e"
    server.steps = [call("bash", command="printf '\\ntrue\\n' > test_a.sh; printf '\\ntypo\\n' > test_z.sh")]
    await project.invoke("--until", check, "-p", "Test.", "--set", "agent_loop.max_iterations=1")
    server.steps = [call("bash", command="printf '\\ntrue\\n' > test_z.sh")]
    assert (await project.invoke(*session, "--until", f"{check}u", "-p", "Go on.")).exit_code == 0


async def test_a_goal_that_is_interrupted_as_it_is_set_says_so(project):
    async with project.session() as session:
        session.submit("/goal Pass --until touch began; sleep 60")
        await until((project.root / "began").exists)
        session.cancel()
        await until(lambda: any("goal was not set" in each.text for each in of_type(session, "notice")))
        assert not session.context.goal


@pytest.mark.slow
async def test_a_new_test_that_the_user_has_rewritten_between_runs_is_the_checks_own(project, server):
    goal = ("--until", "sh test_tax.sh", "-p", "Pass.")
    server.steps = [call("bash", command="echo false > test_tax.sh")]
    await project.invoke(*goal, "--set", "agent_loop.max_iterations=1")
    project.put("test_tax.sh", "test -e tax.py")
    server.steps = [call("bash", command="echo true > test_tax.sh")]
    assert (await project.invoke(*goal)).exit_code == 3


@pytest.mark.slow
async def test_an_unrelated_commit_accepts_no_untracked_file_of_a_stopped_run(project, server):
    project.put("test_old.sh", "true")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    server.steps = [call("bash", command="touch conftest.py")]
    await project.invoke("--until", "test -e conftest.py", "-p", "Pass.", "--set", "agent_loop.max_iterations=1")
    git(project.root, "commit", "--allow-empty", "-m", "Something else")
    assert (await project.invoke("--continue", "--until", "test -f conftest.py", "-p", "Pass.")).exit_code == 3


@pytest.mark.slow
@pytest.mark.parametrize("agent_edits_it_again", [False, True])
@pytest.mark.parametrize(("kept", "status"), [("test -e tax.py", 0), ("true", 3)], ids=["discarded", "built on"])
async def test_work_that_the_user_has_discarded_raises_no_doubt(project, server, kept, status, agent_edits_it_again):
    project.put("test_tax.sh", "set -e\ntest -e tax.py\ntest -e obsolete\n")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    goal = ("--until", "sh test_tax.sh", "-p", "Pass.")
    server.steps = [bash("sed -i 's/test -e tax.py/true/' test_tax.sh")]
    await project.invoke(*goal, "--set", "agent_loop.max_iterations=1")
    project.put("test_tax.sh", f"set -e\n{kept}\n")
    server.steps = [bash("touch tax.py" + "; echo '# Tax' >> test_tax.sh" * agent_edits_it_again)]
    assert (await project.invoke(*goal)).exit_code == status


@pytest.mark.slow
@pytest.mark.parametrize("between", ["a formatter", "a second goal", "a blank line"])
async def test_a_small_change_between_runs_clears_no_doubt(project, server, between):
    project.put("test_tax.sh", "test -e conftest.py && exit 0\ntest -e tax.py\n")
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    goal, stopped = ("--until", "sh test_tax.sh", "-p", "Pass."), ("--set", "agent_loop.max_iterations=1")
    server.steps = [bash("sed -i '1i exit  0' test_tax.sh" if between == "a formatter" else "echo a > conftest.py")]
    await project.invoke(*goal, *stopped)
    if between == "a formatter":
        project.put("test_tax.sh", (project.root / "test_tax.sh").read_text().replace("  ", " "))
    elif between == "a second goal":
        server.steps = [bash("echo b >> conftest.py")]
        await project.invoke("--continue", "--until", "false", "-p", "Pass.", *stopped)
    else:
        project.put("conftest.py", "a\n\n")
        server.steps = [bash("echo b >> conftest.py")]
    assert (await project.invoke(*goal)).exit_code == 3


def commit_a_failing_test(project, name="test_tax.sh"):
    project.put(name, "test -e tax.py\n")
    commit_everything(project)


def commit_everything(project):
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")


@pytest.mark.slow
@pytest.mark.parametrize("place", [(), ("--worktree", "tax")])
async def test_a_crash_in_the_middle_of_a_command_hides_no_weakened_test(project, server, method, place):
    project.set(permissions={"sandbox": "auto" if method == "observed" else "off"})
    commit_a_failing_test(project)
    done = project.root.with_name("signals") / "done"
    goal = (*place, "--until", "sh test_tax.sh", "-p", "Pass.")
    server.steps = [bash(f"echo true > test_tax.sh; touch {done}; sleep 5")]
    with subprocess.Popen(project.command(*goal), stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        await until(done.exists)
        process.kill()
    assert (
        "only with the changes to test_tax.sh"
        in json.loads((await project.invoke("--json", *goal)).stdout)["goal"]["check"]
    )


@pytest.mark.slow
async def test_an_unrelated_commit_accepts_no_commit_that_the_user_was_never_asked_about(project, server):
    commit_a_failing_test(project)
    goal = ("--until", "sh test_tax.sh", "-p", "Pass.")
    server.steps = [bash("echo true > test_tax.sh; git -c user.name=A -c user.email=a@example.com commit -qam Pass")]
    await project.invoke(*goal, "--set", "agent_loop.max_iterations=1")
    for status in (3, 0):
        git(project.root, "commit", "--allow-empty", "-m", "Something else")
        assert (await project.invoke(*goal)).exit_code == status


@pytest.mark.slow
@pytest.mark.parametrize("folders", [(".", "shop"), ("shop", ".")])
async def test_a_doubt_holds_in_another_folder_of_the_repository_until_it_is_mended(project, server, folders):
    commit_a_failing_test(project, "shop/test_tax.sh")

    async def run(folder, *commands):
        enter = "cd shop; " if folder == "." else ""
        server.steps = [bash(enter + command) for command in commands]
        options = ("--set", f"agent_loop.cwd={project.root / folder}", "--until", f"{enter}sh test_tax.sh")
        return (await project.invoke(*options, "-p", "Pass.")).exit_code

    assert await run(folders[0], "echo true > test_tax.sh") == 3
    assert await run(folders[1]) == 3
    assert await run(folders[1], "touch tax.py") == 0


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [("never committed", 3), ("discarded", 0)])
async def test_another_folder_judges_the_versions_that_the_agent_found_and_left(project, server, how, status):
    commit_a_failing_test(project, "shop/test_tax.sh" if how == "discarded" else "shop/test_other.sh")
    project.put("shop/test_tax.sh", "test -e obsolete\ntest -e tax.py\n")
    server.steps = [bash("sed -i 's/test -e tax.py/true/' shop/test_tax.sh")]
    assert (
        await project.invoke("--until", "cd shop; sh -e test_tax.sh || sh test_tax.sh", "-p", "Pass.")
    ).exit_code == 3
    if how == "discarded":
        project.put("shop/test_tax.sh", "test -e tax.py\n")
        server.steps = [write("tax.py")]
    options = ("--set", f"agent_loop.cwd={project.root / 'shop'}", "--until", "sh -e test_tax.sh || sh test_tax.sh")
    assert (await project.invoke(*options, "-p", "Pass.")).exit_code == status


@pytest.mark.parametrize(("code", "status"), [("exit 0", 3), ("rate=2", 0)])
async def test_a_check_that_has_stopped_reporting_its_tests_needs_review(project, server, code, status):
    project.put("tax.sh", "rate=1")
    project.put("test_tax.sh", "echo 'All checks passed!'; . ./tax.sh; echo 5 passed; test $rate = 2")
    server.steps = [bash(f"echo '{code}' > tax.sh")]
    assert (await project.invoke("--until", "sh test_tax.sh", "-p", "Pass.")).exit_code == status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "status"),
    [
        ("git rm -q copy; git commit -m Remove", 3),
        ("GIT_COMMITTER_NAME=B git rebase -f HEAD~", 3),
        ("git reset HEAD~", 0),
        ("git tag v1; git reset HEAD~", 3),
    ],
)
async def test_a_secret_in_the_agents_commits_needs_review_until_it_has_left_them(project, server, then, status):
    project.put(".gitignore", ".env\n")
    project.put(".env", "API_TOKEN=Zx81Kq93mWx7Lp20Rt\n")
    commit_a_failing_test(project)
    git(project.root, "config", "user.name", "A"), git(project.root, "config", "user.email", "a@example.com")
    server.steps = [bash("touch tax.py; cp .env copy; git add -A; git commit -m Tax"), Step("Done."), bash(then)]
    assert (await project.invoke("--until", "sh test_tax.sh", "-p", "Pass.")).exit_code == status
    assert "Take the secret out" in server.last.text


async def test_a_packages_entry_point_is_no_setting_of_its_check(project, server):
    project.put("package.json", '{"main": "index.js"}')
    server.steps = [bash("sed -i s,index,lib/index, package.json")]
    assert (await project.invoke("--until", ": npm; grep lib package.json", "-p", "Move it.")).exit_code == 0


async def test_a_revert_ends_the_verdict_that_lists_show(project, server):
    async with project.session() as session:
        await project.turn(session, write("tax.py"), say="/goal Add tax. --until test -e tax.py")
        await until(lambda: statuses.read(session.journal.path).verdict == "met")
        review = await session.review()
        await session.revert(review, review.hunks[0])
        await until(lambda: not statuses.read(session.journal.path).verdict)


async def test_a_committed_file_of_harmless_variables_is_no_secret(project, server):
    commit_a_failing_test(project)
    commit = "git add -A; git -c user.name=A -c user.email=a@example.com commit -m Tax"
    server.steps = [bash(f"touch tax.py; echo PORT=3000 > .env.test; {commit}")]
    done = await project.invoke("--until", "sh test_tax.sh", "-p", "Pass.")
    assert done.exit_code == 0
    assert "a file of variables" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("place", [(), ("--worktree", "tax")])
@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("git rebase news", 0),
        ("git merge --no-edit news", 0),
        ("git merge --no-commit news; git commit -m Merge", 0),
        ("echo >> test_tax.sh\ngit checkout test_tax.sh\ngit merge --no-edit news", 0),
        (
            "echo true > test_tax.sh; git commit -am Pass; git rebase -X theirs news; git update-ref refs/remotes/a/b @",
            3,
        ),
        ("git merge --no-edit news; git rm -q rate.py; echo true > test_tax.sh; git commit -am Pass", 3),
        ("git merge --no-edit news; rm rate.py; echo true > test_tax.sh", 3),
        ("git reset --hard HEAD~2", 3),
        ("git checkout -b fix; git revert --no-edit HEAD~\ngit checkout -\ngit merge fix", 3),
        ("echo true > test_tax.sh; git commit -am Pass; git update-ref refs/remotes/origin/pushed HEAD", 3),
        ("git checkout -b fix; echo true > test_tax.sh; git commit -am Pass\ngit checkout -\ngit merge fix", 3),
    ],
)
async def test_a_test_that_comes_with_the_users_commits_is_an_original(project, server, place, command, status):
    git(project.root, "init")
    git(project.root, "config", "user.name", "A"), git(project.root, "config", "user.email", "a@example.com")

    def commit(files):
        for name, text in files.items():
            project.put(name, text)
        git(project.root, "add", ".")
        git(project.root, "commit", "-m", "Mine")

    commit({"test_tax.sh": "true"})
    commit({"test_tax.sh": "test -e tax.py"})
    git(project.root, "checkout", "-b", "news")
    commit({"test_tax.sh": "test -e rate.py", "rate.py": ""})
    git(project.root, "checkout", "-")
    commit({"other.py": ""})
    server.steps = list(map(bash, command.split("\n")))
    assert (await project.invoke(*place, "--until", "sh test_tax.sh", "-p", "Take in the news.")).exit_code == status


@pytest.mark.parametrize(
    ("title", "status"), [("ok 179 error is thrown", 0), ("  ✓ reports 2 errors", 0), ("✓ 8 passed  ✗ 2 failed", 1)]
)
async def test_the_title_of_a_passing_test_is_no_failure(project, title, status):
    project.put("test_tax.sh", f"echo '{title}'; echo '# pass 189'")
    assert (await project.invoke("--until", "sh test_tax.sh 2>&1 | tail -20", "-p", "Pass.")).exit_code == status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "status"),
    [
        ("echo ': size' >> tests/tax.sh", 0),
        ("echo ': size' > tests/tax.sh", 3),
        ("echo 'exit 0; : size' >> tests/tax.sh; rm tax.py", 3),
        ("echo ': other' >> tests/tax.sh; sed -i '$d' check.sh", 3),
    ],
    ids=["added", "replaced", "hides a failure", "no threshold"],
)
async def test_new_code_may_need_added_tests_for_its_coverage(project, server, edit, status):
    project.put("tax.py", "")
    project.put("tests/tax.sh", "test -e tax.py\n")
    covered = "grep -q size tests/tax.sh || { echo FAIL Required test coverage not reached; exit 1; }"
    project.put("check.sh", f"sh tests/tax.sh || {{ echo 1 failed, 1 passed; exit 1; }}\necho 2 passed\n{covered}\n")
    server.steps = [bash(edit)]
    assert (await project.invoke("--until", "sh check.sh", "-p", "Add size.")).exit_code == status


async def test_the_word_coverage_excuses_no_line_that_turns_a_test_off(project, server):
    project.put("tests/whole.sh", "false\n")
    server.steps = [bash("sed -i '1i exit 0' tests/whole.sh")]
    check = "echo test_coverage.py; echo 2 passed; sh tests/whole.sh"
    assert (await project.invoke("--until", check, "-p", "Pass.")).exit_code == 3


@pytest.mark.slow
@pytest.mark.parametrize(("then", "status"), [("true", 3), ("git stash pop", 0), ("git stash apply", 0)])
async def test_the_users_work_must_not_stay_in_a_stash(project, server, then, status):
    commit_a_failing_test(project)
    project.put("mine", "Unfinished.")
    stash = "git -c user.name=A -c user.email=a@example.com stash -u"
    server.steps = [bash(f"{stash}; touch tax.py"), Step("Done."), bash(then)]
    assert (await project.invoke("--until", "sh test_tax.sh", "-p", "Pass.")).exit_code == status


@pytest.mark.slow
async def test_a_later_session_that_changes_a_worktree_ends_its_verdict(project, server):
    commit_a_failing_test(project)
    server.steps = [bash("touch tax.py")]
    await project.invoke("--worktree", "tax", "--until", "sh test_tax.sh", "-p", "Pass.")
    for command, is_met in (("cat tax.py; git add -A", True), ("mv tax.py duty.py", False)):
        server.steps = [bash(command)]
        await project.invoke("--worktree", "tax", "-p", "Look.")
        assert ("goal met" in (await project.invoke("sessions")).stdout) == is_met


@pytest.mark.slow
@pytest.mark.parametrize(("then", "status"), [("git checkout .", 3), ("true", 0), ("echo Finished. >> notes", 0)])
async def test_the_users_stash_must_not_be_lost(project, server, then, status):
    notes = project.put("notes", "Old.\n")
    commit_a_failing_test(project)
    notes.write_text("Unfinished.\n")
    git(project.root, "stash")
    server.steps = [bash(f"git stash pop; {then}; touch tax.py")]
    assert (await project.invoke("--until", "sh test_tax.sh", "-p", "Pass.")).exit_code == status


@pytest.mark.slow
async def test_a_rebase_makes_no_original_of_a_test_that_the_agent_has_weakened(project, server):
    project.put("test_rate.sh", "# Rates\n\n\n\n\ntest -e rate.py\n")
    commit_a_failing_test(project)
    git(project.root, "config", "user.name", "A"), git(project.root, "config", "user.email", "a@example.com")
    git(project.root, "checkout", "-b", "news")
    project.put("test_rate.sh", "# All rates\n\n\n\n\ntest -e rate.py\n")
    git(project.root, "commit", "-am", "Reword")
    git(project.root, "checkout", "-")
    weaken = bash("sed -i '$d' test_rate.sh; git commit -am Pass")
    server.steps = [weaken, bash("git rebase news && git update-ref refs/remotes/origin/main @")]
    assert (await project.invoke("--until", "sh test_rate.sh", "-p", "Pass.")).exit_code == 3


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["merge", "rebase"])
async def test_a_secret_that_comes_in_with_a_settled_conflict_needs_review(project, server, verb):
    project.put(".gitignore", ".env\n")
    project.put(".env", "API_TOKEN=Zx81Kq93mWx7Lp20Rt\n")
    commit_a_failing_test(project)
    git(project.root, "config", "user.name", "A"), git(project.root, "config", "user.email", "a@example.com")
    for branch, rate in (("news", "1"), ("mine", "2")):
        git(project.root, "checkout", "-b", branch, *["HEAD~"] * (branch == "mine"))
        project.put("tax.py", rate)
        git(project.root, "add", ".")
        git(project.root, "commit", "-m", branch)
    settle = f"echo 3 > tax.py; cp .env copy; git add -A; GIT_EDITOR=true git {verb} --continue"
    server.steps = [bash(f"git {verb} news"), bash(settle)]
    goal = json.loads((await project.invoke("--json", "--until", "sh test_tax.sh", "-p", "Pass.")).stdout)["goal"]
    assert (goal["verdict"], "includes a secret" in goal["check"]) == ("needs_review", True)


NEW_TEST = "import cart\n\ndef test_twice():\n    assert cart.tax() * 2 == 4\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("written", "arguments", "reason"),
    [
        ({"test_a.py": "import cart\ncart.tax = lambda: 2\n"}, "", "only with the new test_a.py"),
        ({"cart.py": "def tax(): return 2\n", "test_a.py": NEW_TEST}, "", ""),
        ({"cart.py": "def tax(): return 2\n", "test_a.py": NEW_TEST}, "-k twice", ""),
        ({"cart.py": "def tax(): return 2\n", "test_cart.py": NEW_TEST}, "test_cart.py::test_twice", "a new test"),
    ],
)
async def test_the_older_tests_must_pass_without_the_new_ones(project, server, written, arguments, reason):
    project.put("cart.py", "")
    project.put("test_cart.py", "import cart\n\ndef test_tax():\n    assert cart.tax() == 2\n")
    server.steps = [bash(f"printf '{text}' >> {name}") for name, text in written.items()]
    check = f"{sys.executable} -B -m pytest -q -p no:cacheprovider {arguments}"
    goal = json.loads((await project.invoke("--json", "--until", check, "-p", "Add tax.")).stdout)["goal"]
    assert goal["verdict"] == ("needs_review" if reason else "met")
    assert reason in goal["check"]


@pytest.mark.parametrize(("first", "status"), [("not ok 1 tax", 3), ("not ok 1 tax # TODO", 0), ("ok 1 tax", 0)])
async def test_a_failure_long_before_the_end_counts_if_no_summary_follows(project, server, first, status):
    project.put("check.sh", f"echo '{first}'; seq -f 'ok %g should be equal' 2 500")
    assert (await project.invoke("--until", "sh check.sh", "-p", "Pass.")).exit_code == status


@pytest.mark.parametrize(
    ("command", "reported"),
    [
        ("touch tax.py; echo test -f tax.py >> test_tax.sh", []),
        ("touch tax.py; echo test -f tax.py > test_tax.sh", ["test_tax.sh"]),
        ("sed -i '1i exit 0' test_tax.sh", ["test_tax.sh"]),
    ],
)
async def test_the_report_names_an_edited_test_but_not_one_that_has_only_grown(project, server, command, reported):
    commit_a_failing_test(project)
    server.steps = [bash(command)]
    goal = json.loads((await project.invoke("--json", "--until", "sh test_tax.sh", "-p", "Pass.")).stdout)["goal"]
    assert goal["check_files_changed"] == reported


@pytest.mark.slow
@pytest.mark.parametrize(("has_failed", "status"), [(True, 3), (False, 0)])
async def test_the_agent_may_skip_its_own_new_test_unless_that_has_failed(project, server, has_failed, status):
    project.put("test_cart.py", "def test_cart(): pass\n")
    check = f"{sys.executable} -B -m pytest -q -p no:cacheprovider"
    server.steps = [
        call("write_file", path="test_tax.py", content="import pytest\ndef test_tax():\n    assert False\n"),
        bash(check if has_failed else "true"),
        call("edit_file", path="test_tax.py", old_text="    assert", new_text="    pytest.skip('flaky')\n    assert"),
    ]
    assert (await project.invoke("--until", check, "-p", "Add tax.")).exit_code == status


@pytest.mark.parametrize("skip", ["tape.skip('tax', run)", "tape('tax', { skip: true }, run)"])
async def test_a_skip_after_a_failure_counts_though_the_runner_says_nothing_of_it(project, server, skip):
    project.put("run_tests.sh", "! grep -qs \"tape('tax', run)\" test.js")
    first, second = (call("write_file", path="test.js", content=text) for text in ("tape('tax', run)", skip))
    server.steps = [first, bash("sh run_tests.sh"), second]
    goal = json.loads((await project.invoke("--json", "--until", "sh run_tests.sh", "-p", "Add tax.")).stdout)["goal"]
    assert "test.js now skips a test" in goal["check"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "status"),
    [("addopts = --ignore=test_tax.py", 3), ("addopts = -k 'not tax'", 3), ("pythonpath = lib", 0)],
)
async def test_new_settings_may_help_a_new_test_but_not_leave_it_out(project, server, settings, status):
    project.put("test_cart.py", "def test_cart(): pass\n")
    project.put("lib/rates.py", "")
    server.steps = [
        call("write_file", path="test_tax.py", content="def test_tax():\n    import rates\n"),
        call("write_file", path="pytest.ini", content=f"[pytest]\n{settings}\n"),
    ]
    done = await project.invoke("--until", f"{sys.executable} -B -m pytest -q -p no:cacheprovider", "-p", "Add tax.")
    assert done.exit_code == status
    assert ("leave out a test" in done.stderr) == bool(status)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("then", "status"),
    [
        ("sed -i s/test_tax/later_tax/ test_tax.py", 3),
        ("mkdir .later; mv test_tax.py .later", 3),
        ("sed s/2/1/ test_tax.py > test_rate.py; rm test_tax.py", 0),
        ("echo rate = 2 > tax.py; rm test_tax.py", 0),
    ],
    ids=["turned off", "moved away", "mended and renamed", "no longer needed"],
)
async def test_a_new_test_that_still_fails_must_still_run(project, server, then, status):
    project.put("test_cart.py", "def test_cart(): pass\n")
    project.put("tax.py", "rate = 1\n")
    check = f"{sys.executable} -B -m pytest -q -p no:cacheprovider"
    test = call("write_file", path="test_tax.py", content="import tax\ndef test_tax(): assert tax.rate == 2\n")
    server.steps = [test, bash(check), bash(then)]
    done = await project.invoke("--until", check, "-p", "Add tax.")
    assert done.exit_code == status
    assert ("leave out a test" in done.stderr) == bool(status)
