"""Every change is shown with its cause and its evidence."""

import asyncio
import json
import random
import re
import subprocess
import sys

import pytest

from helpers import git, lines_with, of_type, read_tree, slash, until
from pleat.errors import UsageError
from pleat.history.review.blame import Blame, Origin
from pleat.history.review.check_runs import list_runs
from pleat.transcript.events import Result
from pleat.views.review import Cause
from pleat.views.rows import Rows
from pleat_tools.support.values import Output
from server import call, verdict

CHECK = f"{sys.executable} check.py"
COMMIT = "git add -A && git -c user.name=A -c user.email=a@example.com commit -qm"
SED = "sed -i 's/, 2)/, 3)/' cart.py"


def bash(command):
    return call("bash", command=command)


def edit(old, new, path="cart.py"):
    return call("edit_file", path=path, old_text=old, new_text=new)


async def test_a_command_tells_the_model_and_the_user_what_it_changed(shop, server):
    shop.put(".gitignore", "*.log")
    async with shop.session() as session:
        await shop.turn(session, bash(f"{SED}; date > a.log"))
    assert server.last.results == ["[changed cart.py +2 −2 in 2 places]"]
    (row,) = (row for row in Rows(session.context).rows if row.kind == "tool")
    assert row.effects == ["changed cart.py +2 −2 in 2 places"]
    assert "+    return -round" in row.edits["cart.py"]


async def test_a_commit_shows_its_size_and_what_does_not_belong_in_git(shop, server):
    for name in ("env/pyvenv.cfg", "env/lib/a.py", "env/lib/b.py"):
        shop.put(name, "a\n")
    shop.put("data.bin", b"\0" * (6 << 20))
    shop.put("settings.py", f"KEY = 'ghp_{'a1B2' * 9}'\n")
    async with shop.session() as session:
        await shop.turn(session, bash(f"{COMMIT} Everything"), bash(f"{SED}; {COMMIT} Typo"))
        await shop.turn(session, bash(f"{COMMIT} Rounding --amend"))
        review = await session.review()
    assert [commit[8:] for commit in review.commits] == ["Everything (5 files, +4 −0)", "Rounding (1 file, +2 −2)"]
    concerns = [flag.text for flag in review.flags if flag.kind == "commit"]
    assert [text.rpartition(" (")[2] for text in concerns] == ["env/)", "data.bin, 6 MB)", "settings.py, line 1)"]
    assert all(concern in server.last.results[0] for concern in concerns)


async def test_each_hunk_has_its_request_its_call_and_whether_it_was_checked(shop):
    async with shop.session() as session:
        await shop.turn(session, edit("len(items)", "len(list(items))"), bash(CHECK), say="Count generators.")
        shop.put("check.py", (shop.root / "check.py").read_text() + "# mine\n")
        await shop.turn(session, bash("sed -i '10s/, 2)/, 3)/' cart.py"), say="Refund mills.")
        turn = await session.review("turn")
    shown = (await shop.invoke("review", "--json")).stdout
    hunks = [
        [hunk[key] for key in ("path", "line", "request", "call", "checked")] for hunk in json.loads(shown)["hunks"]
    ]
    assert shown.count("\n") == 1
    assert hunks == [
        ["cart.py", 6, "Count generators.", "edit_file cart.py", True],
        ["cart.py", 10, "Refund mills.", "bash sed -i '10s/, 2)/, 3)/' cart.py", False],
        ["check.py", 5, None, None, False],
    ]
    assert [hunk.place for hunk in turn.hunks] == ["cart.py:10"]
    plain = (await shop.invoke("review", "--plain")).stdout
    first_flag = re.search(r"## Needs a look\n\n- `(.*)", plain)[1]
    assert lines_with(first_flag, "changed", "since", "last check")


async def test_since_the_base_branch_takes_in_earlier_work_and_is_a_patch(shop):
    git(shop.root, "checkout", "-b", "work")
    shop.put("cart.py", (shop.root / "cart.py").read_text().replace("def total", "def sum_of"))
    git(shop.root, "commit", "-am", "Mine")
    shop.put("notes", "untracked\n")
    async with shop.session() as session:
        await shop.turn(session, edit("-round", "0 - round"), bash("git rm -q check.py"))
        review, patch = await session.review("base"), (await slash(session, "/diff main")).text
        with pytest.raises(UsageError, match="nowhere is not"):
            await session.review("nowhere")
    places = [(hunk.place, hunk.is_outside) for hunk in review.hunks]
    assert places == [("cart.py:1", True), ("cart.py:10", False), ("check.py", False), ("notes", True)]
    subprocess.run(["git", "apply", "-R"], cwd=shop.root, input=f"{patch}\n", text=True, check=True)
    assert not git(shop.root, "diff", "main", "--", "cart.py")
    assert (shop.root / "check.py").exists()


@pytest.mark.parametrize(
    ("old", "new", "kinds"),
    [
        ("def test_total", "@pytest.mark.skip\ndef test_total", ["test_skipped"]),
        ("def test_count():\n    assert count([1]) == 1\n", "", ["test_removed"]),
        ("== 3", "> 0", ["test_loosened"]),
        ("def test_total", "def test_sum", []),
        ("def test_total", "def xtest_total", ["test_removed"]),
        ("def test_total():", "def test_total():\n    return", ["test_skipped"]),
        ("== 1\n", "== 1\n    assert count([]) == 0\n\n\ndef test_more():\n    assert True\n", []),
    ],
)
async def test_a_weakened_test_comes_first(shop, old, new, kinds):
    async with shop.session() as session:
        await shop.turn(session, edit(old, new, "tests/test_cart.py"))
        assert [flag.kind for flag in (await session.review()).flags] == [*kinds, "unchecked"]


async def test_the_other_things_that_need_a_look(shop):
    steps = [
        call("todo", items=[{"id": "1", "text": "Tax"}]),
        *(call("write_file", path=name, content="a") for name in ("package.json", ".github/workflows/a.yml")),
        bash("rm cart.py"),
        edit("len(items)", "0"),
        bash(CHECK),
    ]
    async with shop.set(permissions={"deny": ["bash(rm)"]}).session() as session:
        await shop.turn(session, *steps)
        kinds = [flag.kind for flag in (await session.review()).flags]
    assert kinds == ["check_failed", "unchecked", "dependencies", "ci", "refused", "todo"]


@pytest.mark.parametrize(
    ("command", "ok", "printed", "passed"),
    [
        ("uv run pytest -q", True, "", [True]),
        ("cd web && npm run test", False, "", [False]),
        ("pytest -q | tail -3", True, "1 failed, 2 passed in 1s", [False]),
        ("go test ./... 2>&1 | tail", True, "ok  shop/cart", [True]),
        ("pytest -q 2>&1 | tee pytest.log", True, "1 failed in 1s", [False]),
        ("pytest -q; ruff check .", True, "1 failed in 1s\nAll checks passed", [False]),
        ("python fetch_latest.py", True, "", []),
        ("make check || true", True, "", []),
        ("cat tests/test_a.py", True, "3 passed", []),
        ("test -e a && git add tests", True, "", []),
        ("pip install pytest", True, "", []),
        ("pytest --co && python gen_testdata.py", True, "", []),
        ("git stash && pytest && git stash pop", True, "3 passed", []),
    ],
)
def test_what_counts_as_a_check(command, ok, printed, passed):
    result = Result(call_id="a", output=Output(text=printed, ok=ok, command=command, summary="exit"))
    assert [run.passed for run in list_runs([result])] == passed


async def test_a_change_after_the_check_in_the_same_command_is_not_checked(shop):
    async with shop.session() as session:
        for command, checked in ((f"{CHECK} && {SED}", False), (f"echo >> cart.py; {CHECK}", True)):
            await shop.turn(session, bash(command))
            assert {hunk.checked for hunk in (await session.review()).hunks} == {checked}


async def test_a_linter_hides_no_failure_and_a_bisection_runs_it_as_it_ran(shop):
    shop.put("lint", "true")
    shop.put("tests/check.sh", f"cd ..; {CHECK} || echo 1 failed")
    steps = bash("cd tests"), edit("len(items)", "0"), bash("sh check.sh 2>&1 | tail -1"), bash("sh ../lint")
    async with shop.session() as session:
        await shop.turn(session, *steps)
        flag = (await session.review()).flags[0]
        assert flag.kind == "check_failed"
        assert lines_with(flag.text, "not passed", ": cd tests && sh check.sh")
        assert "edit_file cart.py" in (await slash(session, "/bisect")).text


async def test_what_no_check_has_seen_is_flagged_whoever_changed_it(shop):
    async with shop.session() as session:
        await shop.turn(session, edit("len(items)", "len([*items])"), bash(CHECK))
        review = await session.review()
        await session.revert(review, review.hunks[0])
        shop.put("mine.py", "a = 1\n")
        (flag,) = (await session.review()).flags
        assert flag.kind == "unchecked"
        assert lines_with(flag.text, "since", "last check")
        assert flag.text.endswith(": cart.py, mine.py")


async def test_a_revert_of_one_hunk_among_several_is_flagged(shop):
    async with shop.session() as session:
        await shop.turn(session, bash("sed -i -e '1i # Cart' -e '$a # End' cart.py"), bash(CHECK))
        first, _ = (review := await session.review()).hunks
        assert not review.flags
        await session.revert(review, first)
        assert [flag.kind for flag in (await session.review()).flags] == ["unchecked"]


async def test_a_test_file_that_no_runner_will_collect_is_removed(shop):
    async with shop.session() as session:
        await shop.turn(session, bash("mv tests/test_cart.py tests/test_shop.py"))
        assert [flag.kind for flag in (await session.review()).flags] == ["unchecked"]
        await shop.turn(session, bash("mv tests/test_shop.py tests/old_cart.py"))
        assert (await session.review()).flags[0].kind == "test_removed"


async def test_a_later_review_shows_no_secret_and_takes_in_a_call_that_was_cut_short(shop):
    lines = [f"{n}{'MIIEvQIBADANBgkqhkiG9w0BAQEFAASC' * 2}" for n in range(9)]
    shop.put("signer", "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----\n"]))
    shop.put(".env", "SERVICE_TOKEN=zq81Lw0pXv73Tm\n")
    shop.put(".gitignore", ".env")
    later = "GIT_COMMITTER_DATE=2099-01-01T00:00:00"
    async with shop.session() as session:
        await shop.turn(
            session,
            bash(f"cut -d= -f2 .env > copy; export {later}; {COMMIT} Oops"),
            bash(f"{SED}; sed -i s/^4M/AM/ signer"),
        )
    events = session.path.read_text().splitlines(keepends=True)
    last = max(n for n, line in enumerate(events) if '"checkpoint"' in line)
    session.path.write_text("".join(events[: last + 1]))
    shown = (await shop.invoke("review", "--json")).stdout
    assert [hunk["path"] for hunk in json.loads(shown)["hunks"]] == ["cart.py", "cart.py", "copy", "signer"]
    assert "zq81" not in shown
    assert "MIIE" not in shown


async def test_a_removal_of_new_lines_is_not_checked_and_an_undone_request_is_gone(shop):
    async with shop.session() as session:
        await shop.turn(session, call("write_file", path="new.py", content="a = 1\nb = 2\n"), bash(CHECK), say="One.")
        await shop.turn(session, say="Never mind.")
        await slash(session, "/undo")
        await shop.turn(session, edit("b = 2\n", "", "new.py"), say="Two.")
        review = await session.review()
    (hunk,) = review.hunks
    assert not hunk.checked
    assert [cause.request for cause in hunk.causes] == list(review.requests) == ["One.", "Two."]


async def test_a_revert_takes_one_hunk_keeps_the_users_bytes_and_can_be_undone(shop, server):
    file = shop.put("cart.py", (shop.root / "cart.py").read_bytes().replace(b"\n", b"\r\n"))
    async with shop.session() as session:
        await shop.turn(session, bash(f"{SED}; echo new > new.txt"))
        review = await session.review()
        file.write_bytes(changed := b"# mine \xe9\r\n" + file.read_bytes())
        with pytest.raises(UsageError, match="changed since"):
            await session.revert(review, review.hunks[1])
        turn = await session.review("turn")
        id = await session.revert(turn, turn.hunks[1])
        assert file.read_bytes() == changed.replace(b"-round(sum(prices), 3)", b"-round(sum(prices), 2)")
        await slash(session, f"/redo #{id}")
        assert file.read_bytes() == changed
        review = await session.review()
        assert review.hunks[-2].cause.call.startswith("bash sed")
        await session.revert(review, review.hunks[-1])
        await shop.turn(session)
    assert not (shop.root / "new.txt").exists()
    assert lines_with(server.last.text, "reverted", "new.txt")


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["off", "auto"])
async def test_a_bisection_names_the_call_and_leaves_the_workspace_alone(shop, sandbox):
    notes = [call("write_file", path=f"notes/{n}", content="a") for n in range(6)]
    async with shop.set(permissions={"sandbox": sandbox}).session() as session:
        await shop.turn(session, *notes[:4], bash("sed -i 's/len(items)/len(items)+1/' cart.py"), *notes[4:])
        before = git(shop.root, "status", "--short"), (shop.root / "cart.py").stat().st_ctime_ns
        verdict = (await slash(session, f"/bisect cd {shop.root}; touch left; {CHECK}")).text
        assert "passes now" in (await slash(session, "/bisect true")).text
        assert "passes now" in (await slash(session, "/bisect echo 'Found 2 errors (2 fixed, 0 remaining).'")).text
        assert "failed before" in (await slash(session, "/bisect false")).text
    assert lines_with(verdict.splitlines()[0], "broke", "5 of 7", "bash sed -i")
    assert "Files: cart.py" in verdict
    assert (git(shop.root, "status", "--short"), (shop.root / "cart.py").stat().st_ctime_ns) == before


async def test_the_reviewer_is_fresh_changes_nothing_and_its_findings_join_the_review(shop, server):
    findings = (
        {"kind": "bug", "text": "cart.py:10 rounds refunds", "command": "false"},
        {"kind": "missing", "text": "tax"},
    )
    server.critic = [call("write_file", path="a", content="a"), verdict(*findings)]
    async with shop.set(permissions={"deny": ["read(private.txt)"]}).session() as session:
        steps = (
            bash(f"{SED}; echo $((111111 * 999)) > signing"),
            bash("printf 'HID%s' DEN | tee priv''ate.tx$(echo t) >/dev/null"),
        )
        await shop.turn(session, *steps, say="Round the total to mills, and add tax.")
        review = (await slash(session, "/review")).review
        asked = server.of_critic[-1]
        await shop.turn(session, say="Mend those.")
    assert "Round the total to mills" in asked.text
    assert "+    return -round" in asked.text
    assert "HIDDEN" not in asked.text
    assert "110999889" not in asked.text
    assert "+++ b/signing" in asked.text
    assert "Done." not in asked.text
    assert not (shop.root / "a").exists()
    assert "Not done: tax" in server.last.text
    assert [(flag.text, flag.hunk) for flag in review.flags if flag.kind == "finding"] == [
        ("Bug: cart.py:10 rounds refunds", 1),
        ("Not done: tax", None),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_hunks_rebuild_the_file_and_name_the_step_that_wrote_each_line(seed):
    chance = random.Random(seed)
    lines = first = [b"first %d" % n for n in range(40)]
    blame = Blame(b"\n".join(lines))
    for step in range(8):
        at = chance.randrange(len(lines))
        written = [b"%d wrote %d" % (step, n) for n in range(chance.randrange(3))]
        lines = [*lines[:at], *written, *lines[at + chance.randrange(3) :]]
        blame.add(b"\n".join(lines), Origin(step, step, Cause(str(step))))
    rebuilt = list(first)
    for block, text, origins in reversed(list(blame.list_hunks())):
        rows = text.split("\n")[1:]
        rebuilt[block.old.start : block.old.stop] = [row[1:].encode() for row in rows if row[0] != "-"]
        assert {row[1] for row in rows if row[0] == "+"} <= {origin.cause.call for origin in origins}
    assert rebuilt == lines


async def test_a_review_during_a_call_shows_finished_work_and_leaves_the_record_right(shop, server, method):
    shop.put(".venv/pyvenv.cfg", "")
    signals = shop.root.with_name("signals")
    waits = f"echo new > new.py; touch {signals}/wrote; until [ -e {signals}/go ]; do sleep 0.02; done"
    server.steps = [bash("sleep 60 &"), edit("len(items)", "len(set(items))"), bash(f"{SED}; {waits}")]
    async with shop.session() as session:
        turn = asyncio.create_task(session.send("Go."))
        await until((signals / "wrote").exists)
        during = (await session.command("/diff")).review
        (signals / "go").touch()
        await turn
        after = await session.review()
        changes = [change for change in of_type(session, "change") if change.paths]
    assert [hunk.added for hunk in during.hunks] == [["    return len(set(items))"]]
    assert not any(hunk.cause.is_outside for hunk in (*during.hunks, *after.hunks))
    assert [(change.actor.kind, change.paths, change.doubtful) for change in changes[1:]] == [
        ("call", ("cart.py", "new.py"), ())
    ]


async def test_a_snapshot_that_skips_installs_does_not_change_one_that_is_being_taken(shop):
    shop.put(".venv/pyvenv.cfg", "")
    async with shop.session() as session:
        snapshots = session._agent.changes.snapshots
        first, add = snapshots.take_whole(), snapshots._add

        def add_and_be_overtaken(*arguments, **options):
            snapshots._add = add
            add(*arguments, **options)
            snapshots.take_whole(generated=False)

        snapshots._add = add_and_be_overtaken
        assert not snapshots.find_differences(first, snapshots.take_whole())


@pytest.mark.slow
async def test_reviews_beside_turns_and_undos_never_block_them(shop, method):
    async def keep_reviewing():
        while True:
            await session.review()

    async with shop.session() as session:
        reviewers = [asyncio.create_task(keep_reviewing()) for _ in range(2)]
        before = read_tree(shop.root)
        for number in range(8):
            await shop.turn(session, bash(f"{SED}; echo {number} > new.py; {COMMIT} More"))
            await asyncio.wait_for(session.command("/undo"), 30)
            assert read_tree(shop.root) == before
        for reviewer in reviewers:
            assert reviewer.cancel()
