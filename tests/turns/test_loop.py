import json

import pytest

from helpers import interrupt, of_type
from pleat.models.protocols import chat
from pleat.replay import printing
from pleat.transcript import storage
from pleat.transcript.live import Retry
from server import Step, call

COUNT = ("bash", {"command": "echo ran >> count"})


async def test_a_turn_runs_tools_until_the_model_answers(project, server):
    project.put("cart.py", "total = 1\n")
    server.steps = [
        call("read_file", path="cart.py"),
        call("edit_file", path="cart.py", old_text="1", new_text="2"),
        Step("It is 2."),
    ]
    async with project.session() as session:
        outcome = await session.send("Make it 2.")
    assert (outcome.status, outcome.text) == ("done", "It is 2.")
    assert (project.root / "cart.py").read_text() == "total = 2\n"
    assert server.last.results == ["total = 1", "Changed cart.py (+1 −1)."]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut", "error", "garbage", 429, 500, 408])
async def test_a_broken_attempt_is_retried_in_view_and_its_call_runs_once(project, server, fault):
    signals = []
    async with project.session() as session:
        session.journal.listeners.append(signals.append)
        await project.turn(session, Step("Counting.", [COUNT], faults=[fault]))
    assert (project.root / "count").read_text() == "ran\n"
    assert [signal for signal in signals if isinstance(signal, Retry)]
    assert [reply.text for reply in of_type(session, "reply")] == ["Counting.", "Done."]


async def test_silence_is_limited_but_a_slow_reply_is_not(project, server):
    project.set(llm={"timeout_seconds": 0.6, "max_retries": 0})
    server.steps = [Step("a b c d e f g h", pause=0.1), Step("Never ends", hang=True)]
    async with project.session() as session:
        assert (await session.send("Go.")).text == "a b c d e f g h"
        assert "silent for 0.6 s" in (await session.send("Again.")).text


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape", [{"quirk": q} for q in ("no-index", "no-id", "same-id", "index-zero")] + [{"finish": "stop"}]
)
async def test_odd_calls_all_run_with_ids_of_their_own(project, server, shape):
    def step():
        return Step(calls=[("bash", {"command": "echo one"}), ("bash", {"command": "echo two"})], **shape)

    assert await project.run(step(), step()) == ["one", "two", "one", "two"]


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (Step(calls=[("bash", '{"command": ')]), "valid JSON"),
        (Step(calls=[("bash", "[1]")]), "valid JSON"),
        (Step(calls=[("write_file", '{"path": "a", "content": "hal')], finish="length"), "output limit"),
        (call("no such tool"), ": bash, read_file"),
        (call("read_file", file="a"), "path: Field required"),
    ],
)
async def test_a_bad_call_gets_a_useful_error_and_later_requests_stay_valid(project, step, told):
    first, second = await project.run(step, call("bash", command="echo fine"))
    assert first.startswith("Error:")
    assert told in first
    assert second == "fine"
    assert not (project.root / "a").exists()


async def test_max_iterations(project, server):
    server.steps = project.set(agent_loop={"max_iterations": 3}).reads(9, 50)
    async with project.session() as session:
        outcome = await session.send("Go.")
    assert (outcome.status, len(server.requests)) == ("limit", 3)
    assert "max_iterations" in outcome.text


async def test_max_cost_stops_by_the_prices_and_never_guesses_one(project, server):
    server.steps = project.set(agent_loop={"max_cost": 0.03}).reads(30, 50)
    async with project.session() as session:
        assert "price is unknown" in (await session.send("Go.")).text
    async with project.set(llm={"prices": {"input": 10, "output": 0}}).session() as session:
        assert "max_cost is $0.03" in (await session.send("Go.")).text
    assert session.usage.cost == pytest.approx(sum(r.tokens for r in server.requests[1:]) / 1e5)


async def test_an_interrupted_reply_keeps_its_text_and_runs_no_call(project, server):
    server.steps = [Step("Half of a thought", [COUNT], hang=True)]
    async with project.session() as session:
        heard = []
        session.journal.listeners.append(heard.append)
        await interrupt(session.send("Go."), lambda: any(getattr(event, "arguments", "") for event in heard))
        await project.turn(session, say="Go on.")
    assert "Half of a thought" in server.last.text
    assert not (project.root / "count").exists()


async def test_an_interrupted_step_keeps_its_output_and_says_what_did_not_run(project, server):
    server.steps = [Step(calls=[("bash", {"command": "echo so far; touch started; sleep 30"}), COUNT])]
    async with project.session() as session:
        await interrupt(session.send("Go."), (project.root / "started").exists)
        await project.turn(session, say="Go on.")
    assert server.last.results == ["so far\n[interrupted by the user]", "[not run: interrupted by the user]"]
    assert of_type(session, "change")[0].paths == ("started",)


async def test_replay_rebuilds_every_request_exactly(project, server):
    project.set(context_compact={"threshold_tokens": 1500, "keep_recent_tool_results": 2}).window(16_000)
    async with project.session() as session:
        await project.turn(session, *project.reads(12, 2600), call("compact", focus="cart"))
    project.set(context_compact={"keep_recent_tool_results": "auto", "summary_model": "other"})
    async with project.session(session.path) as session:
        await project.turn(session, *project.reads(12, 2600, "n"))
    assert len(server.summaries) > 3
    rebuilt = [json.loads(line) for line in printing.render_requests(storage.read(session.path)[0])]
    assert rebuilt == [request.body for request in server.served]


async def test_the_first_request_is_small_with_every_tool_on(project, server):
    project.put(".agents/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: Ship it\n---\nSteps")
    await project.set(permissions={"sandbox": "auto"}).run()
    assert len(server.last.body["tools"]) == 15
    assert server.last.tokens < 2000


def test_calls_that_share_an_index_and_an_id_are_kept_apart():
    reader = chat.Reader()
    for piece in (
        {"name": "todo"},
        {"name": "bash"},
        {"arguments": '{"n": 1}'},
        {"name": "bash"},
        {"arguments": '{"n": 2}'},
    ):
        reader.feed({"choices": [{"delta": {"tool_calls": [{"index": 0, "id": "same", "function": piece}]}}]})
    assert [(each.name, each.arguments) for each in reader.calls] == [
        ("todo", ""),
        ("bash", '{"n": 1}'),
        ("bash", '{"n": 2}'),
    ]
