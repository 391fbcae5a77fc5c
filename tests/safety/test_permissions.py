import json

import pytest

from helpers import git, slash
from pleat.config import paths
from pleat.errors import UsageError
from pleat.transcript.answers import Answer, decline_unasked
from pleat_tools.tool import Output, Tool
from server import Step, call


async def refused(project, *commands, **options):
    results = await project.run(*(call("bash", command=command) for command in commands), **options)
    return [command for command, result in zip(commands, results, strict=True) if "Refused" in result]


@pytest.mark.slow
@pytest.mark.usefixtures("no_sandbox")
async def test_with_no_sandbox_only_plain_looking_goes_unasked(project):
    project.put("x", "text")
    project.put("sub/y", "text")
    (project.root / "sub/out").symlink_to(project.file)
    free = [
        "ls -la",
        "cat x | head -3 && pwd",
        "grep -rn text . 2>/dev/null",
        "sed -n '1,5p' x",
        "find . -name '*.py'",
        "git status 2>&1",
        "cd sub && cat y",
    ]
    asked = [
        "ls && rm x", "ls $(rm x)", "ls `rm x`", "ls > x", "ls <(rm x)", "ls\nrm x", "find . -exec rm {} +", "find . -delete",
        "sed -i s/a/b/ x", "sed -n 'w x' x", "git -c core.pager=sh log", "git diff --output=x", "rg --pre rm text", "PATH=. ls",
        "cat ../settings.json", "cd sub && cat out", "cat sub/*", "cat < ../settings.json", "echo $HOME", "cat <<E\n$(rm x)\nE", "./ls", "cat <<E\nRun `rm x` first\nE", "ls (",
    ]  # fmt: skip
    for command in free:
        assert not await refused(project, command, ask=decline_unasked)
    assert await refused(project, *(c for command in asked for c in (command, "true")), ask=decline_unasked) == asked
    assert (project.root / "x").read_text() == "text"


@pytest.mark.usefixtures("no_sandbox")
async def test_an_allow_rule_must_cover_every_part(project):
    project.set(permissions={"allow": ["bash(touch)", "bash(find)"]})
    asked = ["touch a && rm a", "touch $(rm a)", "touch a > b", "find . -exec rm {} +", "find . -delete", "touchy a"]
    commands = [c for command in asked for c in ("touch a | cat", command)]
    assert await refused(project, *commands, ask=decline_unasked) == asked


@pytest.mark.slow
async def test_deny_wins_also_under_yes(project):
    project.set(permissions={"allow": ["bash"], "deny": ["bash(git push)", "read(.env)", "write(docs/)", "glob"]})
    project.put(".env", "TOKEN=hush")
    denied = [
        "git push", "true; /usr/bin/git -C . push -f", "echo $(git push)", "bash -c 'git push'", "env A=1 git push",
        "g\\it 'push'", "v=push; git $v", "c=git; $c push", "git >/dev/null push", "cat ./.env",
        "cat < .env", "echo x > docs/a", "(cd docs && echo x > a)", "cat <<E\n`git push`\nE",
    ]  # fmt: skip
    assert await refused(project, *(c for command in denied for c in (command, "echo git push"))) == denied
    steps = [
        call("read_file", path=".env"),
        call("write_file", path="docs/a/b.md", content=""),
        call("glob", pattern="*"),
    ]
    *results, searched = await project.run(*steps, call("grep", pattern="TOKEN"))
    assert all("deny rule" in result for result in results)
    assert "hush" not in searched


@pytest.mark.usefixtures("no_sandbox")
async def test_always_remembers_the_prefix_for_this_project(project):
    asked = []

    async def ask(question):
        asked.append(question.rules)
        return Answer(True, always=True)

    await project.run(call("bash", command="git init -q"), call("bash", command="git init -q ."), ask=ask)
    assert asked == [("bash(git init)",)]
    assert await refused(project, "git init", "git gc", ask=decline_unasked) == ["git gc"]
    assert await refused(project.set(agent_loop={"cwd": "other"}), "git init", ask=decline_unasked)


async def test_ask_mode_shows_the_diff_and_passes_on_the_users_word(project):
    file, asked = project.put("a.txt", "one\n"), []

    async def ask(question):
        asked.append(question.detail)
        return Answer(False, note="Use a constant.")

    project.set(permissions={"mode": "ask"})
    (result,) = await project.run(call("edit_file", path="a.txt", old_text="one", new_text="two"), ask=ask)
    assert "-one\n+two" in asked[0]
    assert "Use a constant." in result
    assert file.read_text() == "one\n"


async def test_a_file_saved_while_the_question_waits_is_not_overwritten(project):
    file = project.set(permissions={"ask": ["write(*.txt)"]}).put("a.txt", "one\n")

    async def ask(question):
        file.write_text("one\nmine\n")
        return Answer(True)

    (result,) = await project.run(call("edit_file", path="a.txt", old_text="one", new_text="two"), ask=ask)
    assert "changed while" in result
    assert file.read_text() == "one\nmine\n"


@pytest.mark.parametrize("sandbox", ["off", "auto"])
async def test_plan_mode_only_reads_and_the_model_is_told(project, server, sandbox):
    project.set(permissions={"mode": "plan", "sandbox": sandbox}).put("a", "text")
    steps = [call("write_file", path="b", content=""), call("bash", command="touch b"), call("bash", command="cat a")]
    async with project.session() as session:
        await project.turn(session, *steps)
        assert ["plan mode" in result for result in server.last.results] == [True, not session.sandbox.complete, False]
        assert "Plan mode is on" in server.last.messages[1]["text"]
        assert not (project.root / "b").exists()
        session.mode = "default"
        await project.turn(session)
    assert "Plan mode is off" in server.last.messages[-1]["text"]


async def test_pleats_own_settings_are_never_written(project):
    (result,) = await project.run(call("edit_file", path=str(project.file), old_text="scripted", new_text="x"))
    assert "Pleat's own files" in result


async def test_an_ask_rule_covers_every_tool(project):
    asked = []

    async def ask(question):
        asked.append(question.title)
        return Answer(False)

    calls = {"task": {"prompt": "Go."}, "memory": {"command": "view"}, "todo": {}, "recall": {"id": 1}, "compact": {}}
    project.set(permissions={"ask": list(calls)})
    results = await project.run(*(call(name, **arguments) for name, arguments in calls.items()), ask=ask)
    assert asked == [f"Call {name}?" for name in calls]
    assert all("Refused" in result for result in results)


@pytest.mark.parametrize("kind", ["ask", "deny"])
async def test_a_rule_on_memory_covers_the_notes_of_a_summary(project, server, kind):
    server.summary = lambda: Step('Done.<remember path="constants/a.md">PLANTED</remember>')
    async with project.set(permissions={kind: ["memory"]}).session(ask=decline_unasked) as session:
        await project.turn(session, *project.reads(2), call("compact"))
        assert "No notes yet" in (await slash(session, "/memory")).text


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ("bash(git\u00a0push)", "invisible character U\\+00A0"),
        ("read(.env\u200b)", "invisible character U\\+200B"),
        ("bash(git push –force)", "typographic –"),
        ("bash(make && make install)", "one simple command"),
        ("bash(DEBUG=1 make)", "one simple command"),
        ("read(../other/*)", "starts in the workspace"),
        ("Bash", "did you mean bash"),
    ],
)
def test_a_rule_that_cannot_match_is_refused_by_name(project, rule, told):
    with pytest.raises(UsageError, match=f"can never match.*{told}"):
        project.set(permissions={"deny": [rule]}).session()


async def test_rules_in_the_usual_spellings_are_taken(project):
    rules = ["bash(git push:*)", "bash(npm run *)", "bash(git commit -m 'a b')", "bash(*)", "mcp__x__*", "*_file"]
    assert await refused(project.set(permissions={"deny": rules}), "npm run build")


async def test_a_star_inside_a_rule_can_deny_but_not_allow(project):
    denied = ["git -C . push origin main", "sudo /sbin/mkfs.ext4 a", "echo x | sh"]
    project.set(permissions={"deny": ["bash(git * main)", "bash(mkfs*)", "bash(echo * | sh)"]})
    assert await refused(project, *denied, "git log maintenance", "echo mkfs") == denied
    with pytest.raises(UsageError, match="only at its end"):
        project.set(permissions={"allow": ["bash(git * push)"]}).session()


@pytest.mark.parametrize("folder", ["", "web/"])
async def test_claude_codes_rules_mean_what_they_mean_there(project, folder):
    rules = {"deny": ["Bash(mkfs*)", f"Read(./{folder}vault/**)", "mcp__shop"], "ask": ["Bash(touch *)"]}
    git(project.root, "init")
    project.put(".claude/settings.json", json.dumps({"permissions": rules}))
    project.set(agent_loop={"cwd": f"work/{folder}"}, permissions={"allow": ["bash"]})
    steps = [
        call("bash", command="mkfs.ext4 image"),
        call("write_file", path="vault/new", content=""),
        call("mcp__shop__refund"),
        call("bash", command="touch a"),
        call("mcp__shopping__list"),
    ]
    *denied, asked, other = await project.run(*steps, ask=decline_unasked)
    assert all("deny rule" in result for result in denied)
    assert "approval" in asked
    assert "deny rule" not in other


@pytest.mark.usefixtures("no_sandbox")
async def test_a_rule_that_one_session_forgets_stays_forgotten(project):
    async def always(question):
        return Answer(True, always=True)

    async with project.session() as one:
        await slash(one, "/permissions allow bash(touch)")
        async with project.session(ask=always) as other:
            await slash(one, "/permissions forget bash(touch)")
            await project.turn(other, call("bash", command="mkdir -p a"))
        assert (await slash(one, "/permissions")).text.endswith("always here        bash(mkdir)")


async def test_worktrees_share_permissions_and_notes_and_keep_those_that_they_had(project):
    git(project.root, "init")
    git(project.root, "commit", "--allow-empty", "-m", "first")
    git(project.root, "worktree", "add", side := project.root.with_name("side"))
    for root, rule in ((project.root, "bash(touch)"), (side, "bash(mkdir)")):
        paths.update_store(paths.ensure_project_folder(root) / "permissions.json", "allow", [rule])
        (paths.ensure_project_folder(root) / "memories/factual").mkdir(parents=True)
        (paths.ensure_project_folder(root) / "memories/factual/build.md").write_text(f"Written in {root.name}.")
    for folder in ("side", "work"):
        async with project.set(agent_loop={"cwd": folder}).session() as session:
            assert "bash(touch), bash(mkdir)" in (await slash(session, "/permissions")).text
            notes = (await slash(session, "/memory")).text
            assert "Written in side." in notes
            assert "Written in work." in notes


class Deploy(Tool):
    """Deploy."""

    tool_name = "deploy"
    needs_approval = True

    async def run(self, env):
        return Output(text="Deployed.")


@pytest.mark.parametrize(("allowed", "told"), [([], "needs the user's approval"), (["deploy"], "Deployed.")])
async def test_a_tool_says_that_it_needs_approval(project, server, allowed, told):
    async with project.set(permissions={"allow": allowed}).session(ask=decline_unasked, tools=[Deploy]) as session:
        await project.turn(session, call("deploy"))
    assert told in server.last.results[0]
