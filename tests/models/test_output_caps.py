"""How long a reply may be, what happens when it is cut off, and what a request costs."""

import json
import time

import pytest

from helpers import slash
from pleat.compaction import budget
from pleat.config.providers.traits import find_traits
from pleat.config.schema import Llm
from pleat.models import catalogue
from pleat.models.errors import LimitReached, Overflow, classify
from pleat.models.protocols.anthropic_messages import Reader
from pleat.transcript.events import Setup, Usage
from server import Step, call


@pytest.mark.parametrize(
    ("llm", "cap"),
    [
        ({"provider": "deepseek", "model": "deepseek-v4-pro"}, 64_000),
        ({"provider": "zai", "model": "glm-5.3"}, 64_000),
        ({"provider": "openai", "model": "gpt-6.2-sol"}, 64_000),
        ({"provider": "openai", "model": "gpt-4.1"}, 16_384),
        ({"provider": "anthropic", "model": "claude-opus-5-5"}, 64_000),
        ({"provider": "anthropic", "model": "claude-haiku-5-5"}, 48_000),
        ({"provider": "deepseek", "model": "deepseek-v4-pro", "max_completion_tokens": 3000}, 3000),
        ({"provider": "vllm", "model": "qwen3"}, 8192),
    ],
)
async def test_the_first_cap(project, server, llm, cap):
    server.dialect = llm["provider"]
    server.pages = {"/v1/models?limit=1000": {"data": [{"id": "claude-haiku-5-5", "max_tokens": 48_000}]}}
    await project.set(llm=llm).run()
    assert server.last.cap == cap


async def test_a_large_cap_takes_nothing_from_the_window(project, server):
    project.window(64_000).set(llm={"provider": "deepseek", "model": "deepseek-v4-pro"})
    await project.run(*project.reads(4, 40_000))
    assert server.last.tokens > 40_000
    assert all(8192 <= request.cap <= 64_000 - request.tokens for request in server.requests)


async def test_a_refused_cap_is_lowered_to_the_one_that_the_server_names(project, server):
    refusal = (400, '{"error": {"message": "Range of max_tokens should be [1, 32768]"}}')
    server.refuse = lambda body: refusal if body["max_tokens"] > 32768 else None
    await project.set(llm={"provider": "qwen", "model": "qwen-plus"}).run(*project.reads(1))
    assert [request.cap for request in server.requests] == [32768, 32768]
    assert len(server.paths) == 3


@pytest.mark.parametrize(("own_cap", "caps"), [(None, [8192, 16384, 32768]), (500, [500] * 3)])
async def test_a_reply_that_is_cut_off_is_continued_and_its_answer_is_whole(project, server, own_cap, caps):
    server.steps = [
        Step(reasoning="Hmm.", finish="length"),
        Step("The first half", finish="length"),
        Step(" and more."),
    ]
    async with project.set(llm={"max_completion_tokens": own_cap}).session() as session:
        assert (await session.send("Go.")).text == "The first half and more."
    assert [request.cap for request in server.requests] == caps


async def test_an_effort_that_the_model_lacks_becomes_the_nearest(project, server):
    message = "Unsupported value: 'none' is not supported with the model. Supported values are: 'low', and 'high'."
    refusal = (400, json.dumps({"error": {"message": message, "param": "reasoning.effort"}}))
    server.refuse = lambda body: refusal if body["reasoning"].get("effort") == "none" else None
    async with project.set(llm={"provider": "openai", "model": "gpt-6.2-sol"}).session() as session:
        await slash(session, "/effort none")
        await project.turn(session)
    assert server.last.effort == "low"


async def test_a_summary_is_read_from_deepseeks_cache(project, server):
    server.dialect = "deepseek"
    await project.set(llm={"provider": "deepseek", "model": "deepseek-v4-pro"}).run(*project.reads(3), call("compact"))
    assert server.summaries[0].cached == server.requests[-2].tokens


async def test_openrouter_gets_gpts_breakpoints(project, server):
    await project.set(llm={"provider": "openrouter", "model": "openai/gpt-6.2-sol"}).run()
    assert "prompt_cache_breakpoint" in json.dumps(server.last.body)


async def test_the_servers_own_fallback_is_asked_for_only_under_a_goal(project, server):
    project.set(llm={"provider": "anthropic", "model": "claude-opus-5-5"}, agent_loop={"refusal_fallback": True})
    async with project.session() as session:
        await project.turn(session)
        session.set_goal("Finish.", "true")
        await project.turn(session)
    assert [request.body.get("fallbacks") for request in server.requests] == [None, "default"]


def test_the_calls_of_a_model_that_declined_do_not_run():
    reader = Reader()
    blocks = [{"type": "tool_use", "id": "a", "name": "bash"}, {"type": "fallback"}, {"type": "tool_use", "id": "b"}]
    for index, block in enumerate(blocks):
        reader.feed({"type": "content_block_start", "index": index, "content_block": block})
    reader.feed({"type": "message_stop"})
    assert [each.id for each in reader.calls] == ["b"]
    assert [block["type"] for block in reader.native["blocks"]] == ["fallback", "tool_use"]


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, "Prompt too long", Overflow),
        (400, "Input length 9000 exceeds the maximum allowed input length of 8192 tokens", Overflow),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)", Overflow),
        (None, "Request too large for gpt-6 on tokens per min (TPM): Limit 30000, Requested 45000.", Overflow),
        (429, '{"error": {"code": "1308", "message": "Usage limit reached for 5 hour."}}', LimitReached),
        (429, '[{"error": {"details": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}}]', LimitReached),
    ],
)
def test_what_a_refusal_means(status, body, kind):
    assert type(classify(status, body)) is kind


@pytest.mark.parametrize(
    ("provider", "model", "seconds", "cached_price"),
    [
        ("kimi", "kimi-k3", 300, 0.1),
        ("gemini", "gemini-3.8-flash", 300, 0.1),
        ("openrouter", "openai/gpt-6.1-sol", 1800, 0.05),
        ("anthropic", "claude-haiku-5-5", 300, 0.1),
        ("deepseek", "deepseek-flash", 6 * 3600, 0.025),
    ],
)
def test_each_caches_life_and_price(provider, model, seconds, cached_price):
    traits = find_traits(provider, model)
    assert (traits.cache_seconds, traits.cached_price) == (seconds, cached_price)


def test_deepseeks_price_follows_the_time_of_day(monkeypatch):
    prices = []
    for hour in (0, 2, 12):
        monkeypatch.setattr(time, "time", lambda hour=hour: 1_799_020_800 + hour * 3600.0)  # a Monday, in UTC
        prices.append(catalogue.listed(Llm(provider="deepseek", model="deepseek-v4-pro"))[1].input)
    assert prices == pytest.approx([prices[0], prices[0] * 2, prices[0]])


def test_a_long_request_costs_more_so_the_fold_comes_first(project):
    _, prices = catalogue.listed(Llm(provider="anthropic", model="claude-haiku-5-5"))
    assert prices.of(Usage(input=200_000)) == pytest.approx(prices.of(Usage(input=100_000)) * 10)
    setup = Setup(model="", window=1_000_000, prices=prices)
    assert budget.find_limits(setup, project.config.settings.context_compact).fold < 100_000
