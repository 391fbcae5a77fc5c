import json
import re

import pytest

from helpers import code, lines_with, of_type, slash
from server import Step, call

DESIGNED = """{
  "llm": {"provider": "openai-compatible", "base_url": "URL", "api_key": "${MY_API_KEY}",
          "model": "some-model", "max_completion_tokens": 2000, "timeout_seconds": 60},
  "context_compact": {"threshold_tokens": 3000, "keep_recent_tool_results": 3, "transcript_dir": "./transcripts",
                      "summary_model": "some-model", "summary_max_tokens": 2000},
  "agent_loop": {"cwd": "./workspace", "max_iterations": 200}
}"""


@pytest.fixture
def designed(project, server, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "secret-key-123")
    project.file.write_text(DESIGNED.replace("URL", server.url))
    project.root = project.file.parent / "workspace"
    return project


async def test_all_but_the_last_three_results_are_placeholders(designed):
    results = await designed.run(*designed.reads(10))
    assert results[7:] == [code(f"m{n}", 2000).rstrip("\n") for n in (7, 8, 9)]
    assert all(re.fullmatch(rf"\[folded #\d+: read_file src/m{n}.py, \d+ lines\]", results[n]) for n in range(7))


async def test_past_the_threshold_the_context_is_two_messages_and_the_file_has_everything(designed, server):
    async with designed.session() as session:
        await designed.turn(session, *designed.reads(3, 4400), say="Read them all.")
    assert len(server.summaries) == 1
    assert server.summaries[0].body["max_tokens"] == 2000
    assert server.last.roles == ["user", "assistant", "tool"]
    brief = server.last.messages[1]["text"]
    assert str(session.path) in brief
    assert "Read them all." in brief
    assert "SUMMARY-0" in brief
    assert session.path.parent == designed.file.parent / "transcripts"
    assert all(json.dumps(code(f"m{n}", 4300))[1:-1] in session.path.read_text() for n in range(3))


async def test_compact_beside_another_tool_runs_once_after_both(project, server):
    both = Step(calls=[("compact", {"focus": "the cart"}), ("bash", {"command": "echo beside"}), ("compact", {})])
    async with project.session() as session:
        await project.turn(session, *project.reads(3), both)
    assert [event.type for event in session.context.branch if event.type != "snapshot"][-6:] == ["result"] * 3 + [
        "summary",
        "compaction",
        "reply",
    ]
    assert len(server.summaries) == 1
    assert "Focus on: the cart" in server.summaries[0].text
    assert server.last.roles == ["user", "assistant", "tool", "tool", "tool"]
    assert server.last.results[1] == "beside"


async def test_the_users_next_message_follows_the_acknowledgement(project, server):
    async with project.session() as session:
        await project.turn(session, *project.reads(3))
        await slash(session, "/compact")
        assert lines_with((await slash(session, "/compact")).text, "nothing new")
        assert len(of_type(session, "compaction")) == 1
        await project.turn(session, say="Next.")
    assert server.last.roles == ["user", "assistant", "user"]
    assert server.last.messages[-1]["text"] == "Next."


async def test_the_summary_request_reuses_the_cached_prefix(project, server):
    await project.run(*project.reads(3), call("compact"))
    earlier, asked = server.requests[-2].body, server.summaries[0].body
    assert asked["tools"] == earlier["tools"]
    assert asked["messages"][: len(earlier["messages"])] == earlier["messages"]


async def test_unseen_and_short_results_never_fold(project, server):
    project.set(context_compact={"keep_recent_tool_results": 1})
    together = Step(calls=[step.calls[0] for step in project.reads(4)])
    await project.run(call("bash", command="echo ok"), together, call("bash", command="echo end"))
    assert "[folded" not in "".join(server.requests[2].results)
    assert server.last.results[0] == "ok"
    assert all("[folded" in result for result in server.last.results[1:5])


async def test_failures_arguments_and_reasoning_fold_to_their_essence(project, server):
    project.set(context_compact={"keep_recent_tool_results": 1})
    failing = call("bash", command="seq 300; echo 'ValueError: bad tax rate'; seq 300; exit 3")
    writing = Step(
        reasoning="Deep thought. " * 50, calls=[("write_file", {"path": "a.py", "content": code("a", 3000)})]
    )
    results = await project.run(failing, writing, *project.reads(2))
    assert re.match(r"\[folded #\d+: bash, exit 3( · [\d.]+ s)?\. Failed: ValueError: bad tax rate\]", results[0])
    assert "Deep thought" not in server.last.text
    assert "value_a_9" not in server.last.text
    assert "you called write_file a.py" in server.last.text


@pytest.mark.slow
@pytest.mark.parametrize("where", ["reasoning", "text"])
async def test_forty_steps_with_keep_3_end_below_14000(project, server, where):
    project.set(context_compact={"keep_recent_tool_results": 3}).put("out", "word " * 320)
    command = "cat out # " + "pad " * 75
    await project.run(
        *(Step(**{where: f"{n} " + "idea " * 176}, calls=[("bash", {"command": f"{command}{n}"})]) for n in range(40))
    )
    assert not server.summaries
    assert server.last.tokens < 14_000


async def test_a_short_session_is_never_rewritten(project):
    async with project.session() as session:
        await project.turn(session, *project.reads(40))
    assert not of_type(session, "fold")
    assert not of_type(session, "compaction")
    assert session.usage.saved == 0


@pytest.mark.slow
async def test_auto_folds_in_batches_and_its_saving_is_the_real_one(project, server):
    async with project.session() as session:
        await project.turn(session, *project.reads(160, 3000))
    folded, totals = server.requests[:], session.usage
    assert 2 <= len(of_type(session, "fold")) <= 16
    project.set(context_compact={"keep_recent_tool_results": 10_000}, llm={"context_window": 1_000_000})
    async with project.session() as never:
        await project.turn(never, *project.reads(160, 3000))
    assert max(request.tokens for request in folded[100:]) < server.last.tokens / 2
    assert totals.saved == pytest.approx(never.journal.usage.spent - totals.spent, rel=0.05)
    assert totals.saved > totals.spent * 0.4


@pytest.mark.slow
async def test_the_thresholds_are_ceilings(project, server):
    free_cache = {"prices": {"input": 1, "cached_input": 0, "output": 1}}  # so that no fold ever pays by itself
    project.window(64_000).set(llm=free_cache, context_compact={"thresholds": {"tool_result_clear": 0.3}})
    await project.run(*project.reads(60, 3000))
    assert 64_000 * 0.25 < max(request.tokens for request in server.requests) <= 64_000 * 0.3
    server.served.clear()
    project.set(context_compact={"keep_recent_tool_results": 999, "thresholds": {"semantic_compact": 0.5}})
    await project.run(*project.reads(60, 3000))
    assert server.summaries
    assert 64_000 * 0.45 < max(request.tokens for request in server.requests) <= 64_000 * 0.5


async def test_a_pause_longer_than_the_cache_lives_makes_a_fold_free(project):
    async with project.set(llm={"prices": {"input": 1, "cached_input": 0, "output": 1}}).session() as session:
        await project.turn(session, *project.reads(60, 3000))
        await project.turn(session)
        assert not of_type(session, "fold")
        session.journal.clock = lambda now=session.journal.clock: now() + 7200
        await project.turn(session)
    assert len(of_type(session, "fold")) == 1


async def test_a_finished_requests_steps_become_a_digest_beside_its_answer(project, server):
    test = call("bash", command="seq 200; echo 7 passed")
    async with project.session() as session:
        await project.turn(session, *project.reads(12, 12_000), call("write_file", path="tax.py", content="x"), test)
        kept, gone = of_type(session, "result")[2:4]
        await slash(session, f"/pin #{kept.id}")
        session.journal.clock = lambda now=session.journal.clock: now() + 7200
        await project.turn(session, call("recall", id=gone.id), say="Next.")
    pinned, digest, recalled = server.last.results
    assert pinned.startswith(kept.output.text)
    assert "value_m3_9 = " in recalled
    assert re.match(
        r"\[folded #\d+ to #\d+: 12 earlier calls. Read src/m0.py, .*. Changed tax.py\]\n\[folded .*7 passed", digest
    )
    assert "<assistant>Done.\n<user>" in server.last.text
    assert server.last.messages[-3]["text"].endswith("Next.")


async def test_a_long_session_is_not_sent_again_what_is_in_view(project, server):
    project.put("cart.py", text := code("cart", 3000))
    read = call("read_file", path="cart.py")
    edit = call("bash", command="sed -i s/compute.40,/changed\\(40,/ cart.py")
    async with project.session() as session:
        await project.turn(session, read, read, *project.reads(11, 12_000), edit, read)
    early, late = server.last.results[1], server.last.results[-1].split("\n")
    second, rows = of_type(session, "result")[1].id, text.split("\n")
    assert early == text
    assert not of_type(session, "fold")
    assert server.last.text.startswith(server.requests[-2].text)
    assert late[:4] == [
        rows[0],
        f"[38 lines, exactly as above in #{second}]",
        rows[39],
        rows[40].replace("compute", "changed"),
    ]
    assert len(late) == 7
    assert late[-1] == rows[-1]


@pytest.mark.slow
async def test_what_is_read_again_after_a_fold_is_whole(project, server):
    project.window(32_000).put("log", log := "".join(f"request {n} was served in good time\n" for n in range(140)))
    look = call("bash", command="sort -s -k9 log")
    await project.run(*(step for n in range(12) for step in (look, *project.reads(2, 9000, f"r{n}_"))))
    after_a_look = server.requests[1::3]
    assert all(log.strip() in request.text for request in after_a_look)
    assert any("exactly as above" in request.results[-1] for request in after_a_look)
    assert all(log.strip() in request.text for request in server.requests if "exactly as above" in request.text)


@pytest.mark.parametrize("what", ["pin", "fold its source"])
async def test_a_repeat_is_whole_again_once_its_source_may_have_gone(project, server, what):
    project.put("cart.py", text := code("cart", 3000))
    read = call("read_file", path="cart.py")
    async with project.session() as session:
        await project.turn(session, read, *project.reads(12, 12_000), read)
        source, *_, repeat = of_type(session, "result")
        assert "exactly as above" in server.last.results[-1]
        if what == "pin":
            await slash(session, f"/pin #{repeat.id}")
            session.journal.clock = lambda now=session.journal.clock: now() + 7200
        else:
            await session.context_editor.edit("fold", source.id)
            assert session.context.items[repeat.id].message.text == text
        await project.turn(session)
    assert "exactly as above" not in server.last.text
    assert what != "pin" or text in server.last.results[-1]


@pytest.mark.slow
async def test_a_digest_leaves_what_an_earlier_fold_left_and_outlasts_a_restore(project, server):
    steps = [call("bash", command="mkdir a"), *project.reads(30, 12_000), call("bash", command="seq 300")]
    async with project.session() as session:
        await project.turn(session, *steps)
        before, folds = server.last.results, len(of_type(session, "fold"))
        session.journal.clock = lambda now=session.journal.clock: now() + 7200
        await project.turn(session)
        assert folds
        assert server.last.results[:10] == before[:10]
        await session.context_editor.edit("restore", of_type(session, "result")[-1].id)
        await project.turn(session)
    assert re.match(r"\[folded #\d+ to #\d+: \d+ earlier calls.*\]\n1\n2\n", server.last.results[-1])
