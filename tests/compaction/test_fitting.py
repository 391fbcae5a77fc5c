"""No request is too long, whatever comes in."""

import pytest

from helpers import code, lines_with, of_type, slash
from server import Step, call


async def test_a_context_already_past_the_window_is_summarised_in_parts(project, server):
    async with project.session() as session:
        for n in range(12):
            await project.turn(session, say=f"Part {n}. " + "Some long talk here. " * 400)
    async with project.window(8000).session(session.path) as session:
        await project.turn(session)
    assert len(server.summaries) > 2
    assert not server.overflows
    assert "SUMMARY-0" in server.summaries[1].text
    assert "Part 11." in server.summaries[-1].text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("window", "threshold"), [(4096, "auto"), (8000, "auto"), (32_000, "auto"), (32_000, 500), (1_000_000, 500)]
)
async def test_small_windows_and_thresholds_get_work_done(project, server, window, threshold):
    project.window(window).set(context_compact={"threshold_tokens": threshold})
    await project.run(*project.reads(40, 900))
    assert not server.overflows
    assert len(server.summaries) <= 14
    for n, request in enumerate(server.requests[1:]):
        assert request.results[-1].startswith(code(f"m{n}", 890))


@pytest.mark.slow
async def test_one_turn_of_300_steps(project, server):
    await project.window(16_000).run(*project.reads(300, 1200))
    assert server.summaries
    assert not server.overflows


async def test_eight_big_results_share_one_steps_budget(project, server):
    results = await project.window(32_000).run(Step(calls=[step.calls[0] for step in project.reads(8, 40_000)]))
    assert not server.overflows
    assert all(
        "recall(id=" in result and "read_file with offset=" in result and len(result) > 2500 for result in results
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["yes 'a line of output' | head -c 30000000", "head -c 1000000 /dev/zero | tr '\\0' ' '; echo x"]
)
async def test_a_huge_output_is_cut_and_says_how_to_get_the_rest(project, server, command):
    async with project.window(16_000).session() as session:
        await project.turn(session, call("bash", command=command))
    assert not server.overflows
    assert lines_with(server.last.results[0], "left out", f"recall(id={of_type(session, 'result')[0].id}")
    assert session.path.stat().st_size < 5e6


async def test_a_cut_keeps_the_head_the_tail_and_the_errors(project):
    (result,) = await project.window(16_000).run(
        call("bash", command="seq 20000; echo 'FAILED test_tax'; seq 20001 40000")
    )
    assert result.startswith("1\n2\n")
    assert result.endswith("\n40000")
    assert "FAILED test_tax" in result


async def test_a_paste_larger_than_the_window_can_be_paged(project, server):
    paste = "Fix this log.\n" + "".join(f"entry {n}\n" for n in range(30_000)) + "Thanks."
    async with project.window(16_000).session() as session:
        await project.turn(session, call("recall", id=2, offset=paste.index("entry 15000")), say=paste)
    said = server.requests[0].messages[1]["text"]
    assert said.startswith("Fix this log.")
    assert said.endswith("Thanks.")
    assert "[cut #2" in said
    assert "entry 15000\n" in server.last.results[-1]
    assert not server.overflows


@pytest.mark.slow
@pytest.mark.parametrize("size", [3000, 90_000])
async def test_the_window_is_learnt_from_the_first_refusal_and_remembered(project, server, size):
    server.window = 24_000
    project.put("first", code("first", 20_000))
    for _ in range(2):
        async with project.session() as session:
            await project.turn(session, call("read_file", path="first"), *project.reads(120_000 // size + 2, size))
        assert server.overflows == 1
        assert session.context.setup.window == 24_000


async def test_a_refusal_that_names_no_window_makes_it_aim_lower(project, server):
    steps = project.reads(30, 3000)
    steps[25].faults = [(400, '{"error": {"message": "Please reduce the length of the messages."}}')]
    await project.run(*steps)
    assert server.requests[25].tokens < server.requests[24].tokens * 0.8


async def test_a_server_that_silently_drops_messages_is_noticed(project, server):
    server.window, server.truncates = 8192, True
    steps = project.reads(40, 3000)
    server.steps = steps
    project.set(llm={"provider": "ollama"})
    async with project.session() as session:
        for _ in range(3):  # a reply to a truncated request is thrown away, so the script has it again
            outcome = await session.send("Go.")
    assert outcome.status == "done"
    assert session.context.setup.window <= 8192
    assert 1 <= server.overflows <= 5
    assert "dropped the oldest" in of_type(session, "notice")[0].text


@pytest.mark.slow
async def test_chinese_with_no_usage_does_not_overflow(project, server):
    server.usage, server.count = False, lambda text: len(text) // 4 + sum(not c.isascii() for c in text) * 9 // 10
    for n in range(40):
        project.put(f"{n}.txt", f"第{n}章：购物车的总价应当包含税费，而且不能丢失任何东西。\n" * 60)
    await project.window(12_000).run(*(call("read_file", path=f"{n}.txt") for n in range(40)))
    assert not server.overflows


async def test_a_switch_to_a_smaller_window_compacts_first(project, server):
    project.set(profiles={"small": {"model": "other", "context_window": 8000}})
    async with project.session() as session:
        await project.turn(session, *project.reads(20, 4000))
        await slash(session, "/model small")
        server.window = 8000
        await project.turn(session)
    assert server.last.body["model"] == "other"
    assert not server.overflows


async def test_nothing_is_sent_that_cannot_fit(project, server):
    project.window(4096).put("AGENTS.md", "Follow this rule. " * 2000)
    async with project.session() as session:
        outcome = await session.send("Go.")
    assert outcome.status == "failed"
    assert lines_with(outcome.text, "tokens", "window", "room")
    assert not server.attempts
