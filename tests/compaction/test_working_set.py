import pytest

from helpers import code, git, of_type
from server import Step, call

CART = "".join(f"def price_{n}(item):\n    return item.cost * {n}\n" for n in range(20))


def noise(project, count):
    project.put("log", "".join(f"request {n} was served in good time\n" for n in range(140)))
    return [call("bash", command=f"sort log # {n}") for n in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "look",
    [
        call("read_file", path="cart.py"),
        call("bash", command="sed -n '1,40p' cart.py"),
        call("bash", command="cat -n cart.py"),
    ],
)
async def test_a_file_being_worked_on_stays_in_view_once_and_as_it_is_now(project, server, look):
    project.window(32_000).put("cart.py", CART)
    edit = call("edit_file", path="cart.py", old_text="item.cost * 7\n", new_text="item.cost * 7 + tax(item)\n")
    by_shell = call("bash", command="sed -i.bak 's/cost \\* 12/cost * 1200/' cart.py")
    async with project.session() as session:
        await project.turn(session, look, look, edit, by_shell, *noise(project, 24))
        assert of_type(session, "fold")
        assert not of_type(session, "compaction")
        await project.turn(session, call("compact"))
    for text in (server.requests[-3].text, server.last.text):
        assert text.count("def price_3(item):") == 1
        latest = text[text.rindex("<working_set") :]
        assert "* 7 + tax(item)" in latest
        assert "return item.cost * 7\n" not in latest
        assert "cost * 1200" in latest


@pytest.mark.slow
async def test_a_deleted_file_leaves_the_working_set(project, server):
    project.window(32_000).put("cart.py", CART)
    await project.run(call("read_file", path="cart.py"), call("bash", command="rm cart.py"), *noise(project, 24))
    assert "price_3" not in server.last.text


async def test_a_file_outside_is_not_read_again_without_asking(project, server):
    (outside := project.root.parent / "outside.py").write_text(code("old", 900))
    changed = call("bash", command=f"echo 'secret_new_line = 1' > {outside}")
    await project.run(
        *project.reads(6), call("read_file", path=str(outside)), changed, call("bash", command="true"), call("compact")
    )
    assert "value_old_3 = " in server.last.text
    assert "\nsecret_new_line" not in server.last.text


async def test_with_a_fixed_keep_a_briefs_files_go_once_an_edit_of_them_folds(project, server):
    project.set(context_compact={"keep_recent_tool_results": 3}).put("cart.py", CART)
    edit = call("edit_file", path="cart.py", old_text="item.cost * 7\n", new_text="item.cost * 7 + tax(item)\n")
    await project.run(
        *project.reads(3, 6000), call("read_file", path="cart.py"), call("compact"), edit, *noise(project, 4)
    )
    assert "=== cart.py" in server.requests[6].text
    assert "=== cart.py" not in server.last.text


async def test_a_job_of_23k_in_a_32k_window_is_never_rewritten_and_its_8k_file_is_read_whole(project, server):
    big = "".join(f"def handle_{n}(request):\n    return respond(request, status)\n" for n in range(530))
    project.window(32_000).set(llm={"max_completion_tokens": 4096}).put("big.py", big)
    together = Step(
        calls=[("read_file", {"path": "big.py"}), *(step.calls[0] for step in project.reads(2, prefix="x"))]
    )
    async with project.session() as session:
        await project.turn(session, *project.reads(8, 3000), together, *project.reads(9, 3000, "n"))
    assert 22_500 < server.last.tokens < 24_000
    assert len(big) > 32_000
    assert big.strip() in server.last.results
    assert not of_type(session, "fold")
    assert not of_type(session, "compaction")


@pytest.mark.parametrize("window", [32_000, 128_000])
@pytest.mark.slow
async def test_a_file_that_is_needed_every_sixth_step_is_seldom_fetched_again(project, server, window):
    project.window(window).put("needed.py", code("needed", 6000))
    others, fetched = project.reads(120, 8000), []

    def next_step():
        """The script reacts: it fetches the file only if the request lacks it."""
        if len(server.requests) % 6 == 0 and not all(
            line.strip() in server.asked.text for line in code("needed", 5900).split("\n")[:-1]
        ):
            fetched.append(len(server.requests))
            return call("read_file", path="needed.py")
        return others.pop() if len(server.requests) < 120 else Step("Done.")

    server.react = next_step
    async with project.session() as session:
        await session.send("Go.")
    assert 1 <= len(fetched) <= 4, fetched  # of twenty times
    # The file has about 1,400 tokens, and the working set may still have held a part of them.
    assert 700 * (len(fetched) - 1) <= session.usage.read_again <= 1800 * (len(fetched) - 1)


@pytest.mark.slow
async def test_code_is_known_by_its_content_and_a_scripts_edits_are_seen(project, server):
    project.window(32_000).put("shop/cart.py", CART + "\n" * 30 + "def unrelated(order):\n    return order.nothing\n")
    script = "python3 - <<'E'\nfrom pathlib import Path\nf = next(Path().glob('*/c*.py'))\nf.write_text(f.read_text().replace('* 9', '* 9 + fee'))\nE"
    look = call("bash", command="cd shop && sed -n 9,21p c*.py; grep -rn price_19 . ; cd ..")
    await project.run(*noise(project, 8), look, call("bash", command=script), *noise(project, 20))
    quoted = server.last.text[server.last.text.index("=== shop/cart.py") :]
    assert "def price_9(item):\n    return item.cost * 9 + fee\n" in quoted
    assert "unrelated" not in quoted
    assert "def price_10(item):\n    return item.cost * 10" in quoted  # Only its first line had been shown.


@pytest.mark.slow
async def test_a_fold_keeps_outcomes_commits_and_a_helper_that_is_still_run(project, server, monkeypatch, tmp_path):
    git(project.root, "init")
    project.set(context_compact={"keep_recent_tool_results": 1})
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write = call("bash", command="cat > $TMPDIR/tool.sh <<'E'\necho the helper script checks everything\nE")
    commit = "git add -A; git -c user.name=A -c user.email=a@example.com commit -qm 'Add tax'; seq 99"
    test = call("bash", command="sh $TMPDIR/tool.sh; seq 99; echo '=== 2438 passed, 1 skipped in 82.9s ==='")
    async with project.session() as session:
        await project.turn(
            session, call("bash", command=commit + "; touch a; " + commit), write, test, *project.reads(9)
        )
        assert "2438 passed, 1 skipped" in server.last.results[2]
        assert " Add tax]" in server.last.results[0]
        await project.turn(session, call("compact"))
    assert all(
        text in server.last.text
        for text in ("echo the helper script checks everything\nE", "exit 0 · 2438 passed", "Commits, newest first")
    )


@pytest.mark.slow
async def test_the_model_names_the_code_to_keep(project, server):
    project.put("cart.py", CART).with_name("rates.md").write_text("".join(f"Rate {n} is fixed.\n" for n in range(50)))
    server.summary = lambda: Step("Work went on. <keep>rates.md:3-4</keep>")
    read = call("read_file", path="cart.py")
    await project.run(read, *project.reads(30, 3000), call("compact", keep="price_7 ../settings.json"))
    quoted = server.last.text.partition("<working_set")[2]
    assert "=== rates.md:3-4\nRate 2 is fixed.\nRate 3 is fixed.\n=" in quoted.replace("</working_set>", "=")
    assert "def price_7(item):\n    return item.cost * 7" in quoted
    assert "cost * 8" not in quoted
    assert "base_url" not in quoted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("request_", "stays"), [("Now document billing/invoice.py and send_invoice.", False), ("Go on.", True)]
)
async def test_a_request_about_other_code_leaves_little_of_the_last(project, server, request_, stays):
    async with project.session() as session:
        await project.turn(session, *project.reads(12, 12_000))
        session.journal.clock = lambda now=session.journal.clock: now() + 7200
        await project.turn(session, say=request_)
    assert (of_type(session, "fold")[0].working_set.tokens > 4000) == stays
    assert (of_type(session, "fold")[0].working_set.tokens < 1500) != stays


async def test_the_summariser_is_told_how_the_step_in_flight_came_out(project, server):
    await project.run(*project.reads(2), Step(calls=[("bash", {"command": "echo 7 passed"}), ("compact", {})]))
    assert "echo 7 passed → exit 0 · 7 passed" in server.summaries[0].text
    assert "count it as done" in server.summaries[0].text


@pytest.mark.slow
async def test_an_earlier_turns_edits_give_way_to_what_the_new_request_has_read(project, server):
    project.window(24_000).put("wanted.py", code("wanted", 9000))
    done = [call("write_file", path=f"done{n}.py", content=code(f"done{n}", 9000)) for n in range(4)]
    async with project.session() as session:
        await project.turn(session, *done)
        await project.turn(session, call("read_file", path="wanted.py"), *noise(project, 3), call("compact"))
    assert all(line.strip() in server.last.text for line in code("wanted", 9000).split("\n"))


async def test_the_brief_lists_edits_before_what_a_test_run_left_behind(project, server):
    litter = call("bash", command="mkdir .examples; cd .examples; touch $(seq 1000 1400)")
    await project.run(call("write_file", path="cart.py", content=CART), litter, *noise(project, 3), call("compact"))
    assert "Files changed: cart.py, .examples/*\n" in server.last.text


async def test_a_helper_in_the_scratch_folder_stays_in_view_while_it_is_run(project, server, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    body = "def replace(path, old, new):\n    print('would replace', old, 'with', new, 'in', path)"
    write = call("bash", command=f"cat > $TMPDIR/h.py <<'PY'\n{body}\nPY\necho written")
    use = call("bash", command="PYTHONPATH=$TMPDIR python3 -c 'from h import *'")
    await project.run(write, use, *project.reads(9), call("compact"))
    assert body in server.last.text.partition("<working_set")[2]


@pytest.mark.slow
async def test_a_later_fold_does_not_bring_back_the_code_of_other_work(project, server):
    async with project.window(32_000).session() as session:
        await project.turn(session, *project.reads(4, 4000, "old"))
        await project.turn(session, *project.reads(1), *noise(project, 24), say="Now document billing/invoice.py.")
    assert "value_m0_3 = " in server.last.text.partition("<working_set")[2]
    assert "value_old" not in server.last.text


@pytest.mark.slow
async def test_a_request_about_other_code_keeps_what_it_names(project, server):
    project.put("cart.py", CART)
    async with project.session() as session:
        await project.turn(session, call("read_file", path="cart.py"), *project.reads(12, 12_000))
        await project.turn(session, say="Copy `price_7` to billing/invoice.py, docs/tax.md and web/total.js.")
    assert of_type(session, "fold")[0].working_set.text.split("\n")[1:-1] == [
        "=== cart.py:15-16",
        "def price_7(item):",
        "    return item.cost * 7",
    ]
