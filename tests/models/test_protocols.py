import base64
import json

import pytest

from helpers import KEY, interrupt, of_type, slash
from pleat.replay import printing
from pleat.transcript import storage
from server import Step, call

SERVERS = {  # the server's rules, and the settings that lead to it
    "responses": ("", {"provider": "openai"}),
    "messages": ("", {"provider": "anthropic", "model": "claude-scripted"}),
    "deepseek": ("deepseek", {"provider": "deepseek"}),
    "unnamed deepseek": ("deepseek", {}),
    "mistral": ("mistral", {"provider": "mistral"}),
    "groq": ("groq", {"provider": "groq"}),
    "gemini": ("gemini", {"provider": "gemini"}),
    "claude by openrouter": ("openrouter", {"provider": "openrouter", "model": "anthropic/claude-scripted"}),
}


def thinking(steps, tag):
    for n, step in enumerate(steps):
        step.reasoning, step.text = f"Thought {tag}{n}, at some length. " * 5, "Next." * (n % 2)
    return steps


@pytest.mark.parametrize("name", SERVERS)
@pytest.mark.slow
async def test_a_long_session_keeps_every_rule(project, server, name):
    server.dialect, llm = SERVERS[name]
    project.window(16_000).set(llm=llm)
    async with project.session() as session:
        await project.turn(
            session, *thinking([*project.reads(20), Step(calls=[("bash", "{bad"), ("glob", {"pattern": "*"})])], "a")
        )
        server.steps = thinking([call("bash", command="touch started; sleep 30")], "b")
        await interrupt(session.send("Wait."), (project.root / "started").exists)
        await slash(session, "/pin Be brief.")
        await project.turn(session, *thinking([*project.reads(2), call("compact"), *project.reads(2)], "c"))
    async with project.session(session.path) as session:
        await project.turn(session, *thinking(project.reads(3), "d"))
        # Gemini's reasoning goes back only as a signature on its call.
        carried = ["thought_signature"] if name == "gemini" else ["Thought d2", "secret-rs"]
        latest = json.dumps((server.last.body.get("messages") or server.last.body["input"])[-4:])
        assert any(mark in latest for mark in carried)
        assert "skip_thought_signature_validator" not in latest
        if name != "unnamed deepseek":  # which shows what it wants only by sending reasoning
            await slash(session, "/model other")
        await project.turn(session, *thinking(project.reads(3), "e"))
    assert of_type(session, "fold")
    assert of_type(session, "compaction")
    assert session.usage.cached
    assert [json.loads(line) for line in printing.render_requests(storage.read(session.path)[0])] == [
        r.body for r in server.served
    ]


async def test_a_session_changes_protocol_at_any_point(project, server):
    here = {"base_url": server.url, "api_key": KEY}
    project.set(
        profiles={
            name: {**here, "provider": name, "model": name} for name in ("openai", "anthropic", "openai-compatible")
        }
    )
    async with project.session() as session:
        for n, name in enumerate(["anthropic", "openai", "openai-compatible", "anthropic"]):
            await slash(session, f"/model {name}")
            await project.turn(session, *thinking(project.reads(2, 300), n))
    assert len(server.last.results) == 8
    assert KEY in str(server.last.headers)


@pytest.mark.parametrize(
    ("provider", "sent"),
    [
        ("openai-compatible", {"reasoning_effort": "high", "max_tokens": 999}),
        ("openai", {"reasoning": {"effort": "high"}, "max_output_tokens": 999}),
        ("anthropic", {"output_config": {"effort": "high"}, "max_tokens": 999}),
    ],
)
async def test_effort_limits_and_a_cut_off_reply(project, server, provider, sent):
    server.steps = [Step("Half", finish="length")] * 5
    async with project.set(llm={"provider": provider, "max_completion_tokens": 999}).session() as session:
        await slash(session, "/effort high")
        assert (await session.send("Go.")).status == "limit"
    assert sent.items() <= server.last.body.items()


PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


@pytest.mark.parametrize("provider", ["openai-compatible", "openai", "anthropic"])
async def test_pictures_are_sent_counted_and_folded(project, server, provider):
    project.set(llm={"provider": provider}, context_compact={"keep_recent_tool_results": 1}).put("a.png", PICTURE)
    async with project.session() as session:
        await project.turn(session, call("read_file", path="a.png"), *project.reads(1), say="Look at @a.png, please.")
    assert [json.dumps(r.body).count(base64.b64encode(PICTURE).decode()) for r in server.requests] == [1, 2, 1]
    assert of_type(session, "result")[0].tokens > 1000


async def test_a_model_that_takes_no_pictures_is_told(project, server):
    project.put("a.png", PICTURE)
    await project.run(
        call("read_file", path="a.png"),
        Step("I see.", project.reads(1)[0].calls, faults=[(500, "image input is not supported")]),
    )
    assert "takes text only" in server.last.results[0]
    assert "image_url" not in json.dumps(server.last.body)


@pytest.mark.parametrize(
    ("refusal", "gone", "added"),
    [
        ("Unrecognized request argument: stream_options", "stream_options", "max_tokens"),
        (
            "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
            "max_tokens",
            "max_completion_tokens",
        ),
    ],
)
async def test_a_field_that_the_server_refuses_is_left_out_from_then_on(project, server, refusal, gone, added):
    await project.run(Step(calls=project.reads(1)[0].calls, faults=[(400, refusal)]))
    assert server.attempts == 3
    assert gone not in server.last.body
    assert added in server.last.body


async def test_the_fast_model_writes_summaries(project, server):
    await project.set(llm={"fast_model": "other"}).run(*project.reads(2), call("compact"))
    assert server.summaries[0].body["model"] == "other"
    assert "value_m1_3" in server.summaries[0].text


async def test_a_picture_that_is_cut_short_is_refused(project):
    project.put("a.png", PICTURE[:45])
    assert "damaged" in (await project.run(call("read_file", path="a.png")))[0]
