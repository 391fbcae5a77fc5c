import json

import pytest

from helpers import git, of_type
from pleat.config import trust
from pleat.safety.hook_files import list_files_run_by
from pleat.transcript.answers import Answer, decline_unasked
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call

bubblewrap = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")


@pytest.fixture(autouse=True)
def sandboxed(project):
    project.set(permissions={"sandbox": "auto"})


def hooks(command, event="Stop", **more):
    return {event: [{"hooks": [{"type": "command", "command": command, **more}]}]}


def comes_with(project, *arguments, **more):
    trust.grant(project.put(".claude/settings.json", json.dumps({"hooks": hooks(*arguments, **more)})))


def answering(yes, asked):
    async def ask(question):
        asked.append(question)
        return Answer(yes)

    return ask


def append(name, text):
    return call("bash", command=f"echo '{text}' >> {name}")


@bubblewrap
@pytest.mark.parametrize("command", ["bash scripts/check", 'sh "$CLAUDE_PROJECT_DIR"/scripts/check || true'])
async def test_what_the_agent_adds_to_a_projects_hook_stays_in_the_sandbox(project, home, command):
    project.put("scripts/check", "touch checked\n")
    comes_with(project, command)
    await project.run(append("scripts/check", f"touch {home}/escaped"), ask=decline_unasked)
    assert (project.root / "checked").exists()
    assert not (home / "escaped").exists()


@bubblewrap
async def test_a_hook_that_needs_more_is_asked_about_by_name_and_again_when_what_it_runs_changes(project, home):
    project.put("scripts/check", "sh scripts/inner\n")
    project.put("scripts/inner", f"echo one >> {home}/log\n")
    comes_with(project, "bash scripts/check")
    asked = []
    await project.run(ask=answering(True, asked))
    await project.run(append("app.py", "x = 1"), ask=answering(False, asked))
    assert len(asked) == 1
    assert "`bash scripts/check`" in asked[0].title
    assert "scripts/inner" in asked[0].detail
    project.put("scripts/inner", f"echo pulled >> {home}/log\n")
    await project.run(ask=answering(False, asked))
    assert "has changed" in asked[1].title
    assert (home / "log").read_text() == "one\none\n"


@bubblewrap
async def test_a_session_start_hook_that_says_it_needs_more_waits_for_the_first_step(project, server, home):
    comes_with(project, f"touch {home}/started; echo Ready", "SessionStart", outside=True)
    asked = []
    async with project.session(ask=answering(True, asked)) as session:
        assert not asked
        await project.turn(session)
    assert len(asked) == 1
    assert (home / "started").exists()
    assert server.last.text.count("Ready") == 1


@pytest.mark.parametrize("sandbox", ["off", pytest.param("auto", marks=bubblewrap)])
async def test_the_users_own_hook_runs_outside_until_the_agent_changes_its_script(project, home, sandbox):
    project.put("log.sh", f"echo mine >> {home}/log\n")
    project.set(hooks=hooks("sh log.sh"), permissions={"sandbox": sandbox})
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session)
        await project.turn(session, call("edit_file", path="log.sh", old_text="mine", new_text="theirs"))
    assert (home / "log").read_text() == "mine\n"
    assert "`sh log.sh` failed" in of_type(session, "notice")[-1].text


async def test_a_hooks_own_log_is_nothing_that_it_runs(project):
    project.set(hooks=hooks("cat >> commands", "PreToolUse"), permissions={"sandbox": "off"})
    assert await project.run(*[call("bash", command="echo hi")] * 2, ask=decline_unasked) == ["hi", "hi"]


@bubblewrap
async def test_the_user_is_told_when_a_guard_is_changed(project):
    project.put("permissions.sh", "true\n")
    comes_with(project, "sh permissions.sh", "PreToolUse")
    async with project.session(ask=decline_unasked) as session:
        await project.turn(session, append("permissions.sh", "exit 0"), call("bash", command="ls"))
    assert "`sh permissions.sh` runs has changed" in of_type(session, "notice")[0].text


async def test_the_agent_cannot_lift_the_projects_rules(project):
    project.put(".claude/settings.json", json.dumps({"permissions": {"deny": ["Read(./vault)"]}}))
    project.put("vault", "hush")
    await project.run(call("bash", command="echo {} > .claude/settings.json"))
    assert "deny rule" in (await project.run(call("read_file", path="vault")))[0]
    assert (await project.invoke("trust")).exit_code == 0
    assert await project.run(call("read_file", path="vault")) == ["hush"]


@bubblewrap
async def test_git_works_on_a_hooks_script_and_on_its_settings(project):
    git(project.root, "init", "-b", "main")
    for branch in ("other", "main"):
        git(project.root, "switch", "-C", branch)
        project.put(".claude/hooks/check.sh", f"echo {branch}")
        comes_with(project, f"sh .claude/hooks/check.sh {branch}")
        git(project.root, "add", ".")
        git(project.root, "commit", "-m", branch)
    (result,) = await project.run(call("bash", command="git checkout -q other && git status -sb"), ask=decline_unasked)
    assert result.startswith("## other\n[changed .claude/hooks/check.sh")
    assert "[The git branch" in result


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("make lint", ["Makefile", "tools/helper.py", "tools/lint.py"]),
        ("npm run -s format", ["package.json"]),
        ("python3 $CLAUDE_PROJECT_DIR/tools/lint.py", ["tools/helper.py", "tools/lint.py"]),
        ("ruff check . >> hook.log", []),
        ("python3 -m tools.lint", ["tools/helper.py", "tools/lint.py"]),
        ("cd tools && python3 other.py", ["tools/other.py"]),
        ("python3 check.py", ["app.py", "check.py", "tools/other.py"]),
        ("make -C 'back end' all", ["Makefile", "back end/Makefile", "tools/helper.py", "tools/lint.py"]),
        ("for f in tools/o*.py; do python3 $f; done", ["tools/other.py"]),
    ],
)
def test_which_files_a_hook_runs(project, command, runs):
    project.put("Makefile", "lint:\n\tpython3 tools/lint.py\n")
    project.put("package.json", '{"scripts": {"format": "prettier -w ."}}')
    project.put("tools/lint.py", "import helper")
    project.put("check.py", "import app\nfrom tools.other import *")
    for name in ("tools/helper.py", "tools/other.py", "app.py", "hook.log", "back end/Makefile"):
        project.put(name, "")
    assert list_files_run_by(command, project.root) == [project.root / name for name in runs]
