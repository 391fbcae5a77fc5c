"""What a request marks for the cache, what is done before the cache lapses, and that no step waits for a summary."""

import asyncio
import json
import re
import threading
from dataclasses import replace

import pytest

from helpers import lines_with, of_type, slash, until
from pleat.config.providers import traits
from pleat.config.providers.known import PROVIDERS
from pleat.replay import printing
from pleat.transcript.answers import Answer
from pleat.turns.requests import cache_keeper, model_caller
from server import Step, call


@pytest.fixture
def claude(project, server):
    return project.set(llm={"provider": "anthropic", "model": "claude-opus-5-5", "base_url": server.url[:-3]})


@pytest.fixture
def short_lived(project, monkeypatch):
    """An entry lives for two seconds, and a read costs 0.4: so one warming pays, and a second does not."""
    profile = traits.find_traits("openai-compatible", "scripted")
    changed = profile.model_copy(update={"cache_seconds": 2, "cached_price": 0.4})
    monkeypatch.setattr(model_caller, "_traits_of", lambda *_: changed)
    return project


def thinking(steps):
    return [replace(step, reasoning=f"Thought {n}.") for n, step in enumerate(steps)]


def chatter(project, count, prefix="m"):
    """Steps that leave much behind when they fold, so that a summary comes due."""
    return [replace(step, text="Now for the next file. " * 11) for step in project.reads(count, 1200, prefix)]


def marked_prefixes(body):
    """As Claude writes its entries: each is all the blocks up to a mark."""
    blocks = [*body["system"], *(block for turn in body["messages"] for block in turn["content"])]
    bare = [json.dumps({key: value for key, value in block.items() if key != "cache_control"}) for block in blocks]
    return ["".join(bare[: n + 1]) for n, block in enumerate(blocks) if "cache_control" in block]


def sent_again(session):
    return sorted(
        json.dumps(json.loads(line), sort_keys=True) for line in printing.render_requests(session.context.branch)
    )


def sent(server):
    return sorted(json.dumps(request.body, sort_keys=True) for request in server.served)


@pytest.mark.slow
async def test_what_one_fold_leaves_is_marked_and_the_next_reads_it_from_the_cache(claude, server):
    async with claude.session() as session:
        await claude.turn(session, *thinking(claude.reads(100, 6000)))
    first, second = of_type(session, "fold")[:2]
    at = sum(reply.id < second.id for reply in of_type(session, "reply"))
    written = {prefix for request in server.requests[:at] for prefix in marked_prefixes(request.body)}
    longest = max(written.intersection(marked_prefixes(server.requests[at].body)), key=len)
    folded = [new for new in first.replacements if "read_file" in new.text]
    assert len(folded) > 20
    assert all(f"[folded #{new.id}:" in longest for new in folded[:-1])  # The last shares a message with what follows.


@pytest.mark.slow
@pytest.mark.parametrize(("model", "expected"), [("claude-opus-5-5", [0, 1]), ("claude-opus-4-6", [0, 1, 2, 3, 4])])
async def test_reasoning_is_void_only_after_a_change_and_only_where_it_is_bound(claude, server, model, expected):
    server.binds_thinking = model == "claude-opus-5-5"
    async with claude.set(llm={"model": model}).session() as session:
        await claude.turn(session, *thinking(claude.reads(5)))
        await session.context_editor.edit("fold", of_type(session, "result")[1].id)
        await claude.turn(session)
    assert [n for n in range(5) if f"Thought {n}." in json.dumps(server.last.body)] == expected


async def test_openai_gets_breakpoints_until_it_refuses_them(project, server):
    project.set(llm={"provider": "openai", "model": "gpt-5.6"})
    await project.run(*project.reads(1))
    assert json.dumps(server.last.body).count("prompt_cache_breakpoint") == 1
    refusal = (400, '{"error": {"message": "Unknown parameter: input[0].content[0].prompt_cache_breakpoint"}}')
    server.refuse = lambda body: refusal if "prompt_cache_breakpoint" in json.dumps(body) else None
    assert len(await project.run(*project.reads(2))) == 2


@pytest.mark.slow
async def test_steps_go_on_while_a_summary_is_written_and_a_later_rewrite_uses_it(project, server):
    may_answer, asked_at, events = threading.Event(), [], []

    def slow_summary():
        asked_at.append(len(server.requests))
        return Step("SLOW-SUMMARY", before=lambda: may_answer.wait(60))

    def release():
        if asked_at and len(server.requests) > asked_at[0] + 3:
            may_answer.set()

    server.summary = slow_summary
    async with project.session() as session:
        session.subscribe(lambda event: events.append(event.type))
        await project.turn(session, *(replace(step, before=release) for step in chatter(project, 260)), say="The task.")
    ready, compaction = of_type(session, "ready_summary")[0], of_type(session, "compaction")[0]
    since = [reply.id for reply in of_type(session, "reply") if ready.through < reply.id < compaction.id]
    assert len(since) > 3
    assert set(since) <= set(compaction.kept)
    assert "SLOW-SUMMARY" in compaction.brief
    assert "The task." in compaction.brief
    assert "compaction_start" not in events
    for unanswered in server.summaries[len(of_type(session, "summary")) :]:  # The session may end while one is written.
        server.served.remove(unanswered)
    assert sent_again(session) == sent(server)


@pytest.mark.slow
async def test_a_summary_that_an_undo_has_overtaken_is_not_used(project, server):
    may_answer = threading.Event()
    server.summary = lambda: Step(
        'OF-WHAT-WAS-UNDONE <remember path="factual/a.md">No.</remember>', before=lambda: may_answer.wait(60)
    )
    steps = chatter(project, 260)
    server.react = lambda: Step("Done.") if server.summaries else steps.pop()
    async with project.session() as session:
        await session.send("Go.")
        await slash(session, "/undo")
        may_answer.set()
        await until(lambda: of_type(session, "spend"))
        await session.send("Something else.")
        assert not session.context.ready_summary
        assert "No notes" in (await slash(session, "/memory")).text
    assert "OF-WHAT-WAS-UNDONE" not in server.last.text


@pytest.mark.slow
async def test_the_cache_is_kept_warm_through_a_long_command_while_that_pays(short_lived, server):
    long = call("bash", command="sleep 4.5")
    async with short_lived.session() as session:
        await short_lived.turn(session, *short_lived.reads(1), long, Step("An answer to the warming."))
        assert re.search(r"warming +[1-9]", (await slash(session, "/cost")).text)
    before, warming, _ = server.requests[1:]
    assert warming.body == before.body | {"max_tokens": 16}
    assert [spend.warms for spend in of_type(session, "spend")] == [True]
    assert "An answer to the warming" not in server.last.text
    assert sent_again(session) == sent(server)


@pytest.mark.slow
async def test_the_cache_is_not_kept_warm_past_the_budget(short_lived, server):
    short_lived.set(llm={"prices": {"input": 1000, "cached_input": 100, "output": 1}}, agent_loop={"max_cost": 1.7})
    server.steps = [*short_lived.reads(1), call("bash", command="sleep 2.2")]
    async with short_lived.session() as session:
        assert (await session.send("Go.")).status == "limit"
    assert len(server.served) == 2


@pytest.mark.slow
async def test_nothing_is_spent_while_a_question_waits_or_a_small_session_is_idle(short_lived, server):
    async def slow_user(question):
        await asyncio.sleep(2.2)
        return Answer(True, choice="Blue.")

    async with short_lived.session(ask=slow_user) as session:
        await short_lived.turn(session, *short_lived.reads(1), call("ask_user", question="Which colour?"))
        await asyncio.sleep(2.2)
    assert len(server.served) == 3


@pytest.mark.slow
async def test_an_idle_session_writes_one_summary_before_the_lapse_and_says_what_it_cost(short_lived, server):
    async with short_lived.session() as session:
        server.steps = [Step(f"Answer {n}. " + "It is a long one. " * 950) for n in range(7)]
        for n in range(7):
            await session.send(f"Question {n}?")
        assert not server.summaries
        await until(lambda: of_type(session, "notice"))
        await asyncio.sleep(2.2)
        assert len(server.served) == 8
        assert not of_type(session, "compaction")
        assert len(of_type(session, "ready_summary")) == 1
        assert lines_with(of_type(session, "notice")[0].text, "summary", "cache", "expired")
        await short_lived.turn(session, say="I am back.")
    assert len(server.summaries) == 1
    assert server.last.roles == ["user", "assistant", "user"]
    assert "SUMMARY-0" in server.last.text
    assert "Question 0?" in server.last.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attached", "minutes", "cached_price", "provider", "warmings"),
    [
        (True, 2.2 / 60, 0.05, "openai-compatible", 2),
        (False, 10, 0.05, "openai-compatible", 0),
        (True, 0, 0.05, "openai-compatible", 0),
        (True, 10, 0.25, "openai-compatible", 0),
        (True, 10, 0.05, "a plan", 0),
    ],
)
async def test_the_cache_is_kept_warm_while_the_user_reads(
    project, server, monkeypatch, attached, minutes, cached_price, provider, warmings
):
    profile = traits.find_traits("openai-compatible", "scripted")
    changed = profile.model_copy(update={"cache_seconds": 1, "cached_price": cached_price})
    monkeypatch.setattr(model_caller, "_traits_of", lambda *_: changed)
    monkeypatch.setattr(cache_keeper, "LAST_MOMENT", 0.8)
    generic = PROVIDERS["openai-compatible"]
    monkeypatch.setitem(PROVIDERS, "openai-compatible", replace(generic, is_subscription=provider == "a plan"))
    async with project.set(context_compact={"keep_warm_minutes": minutes}).session() as session:
        session.presence.is_attached = lambda: attached
        await project.turn(session, *project.reads(1))
        await asyncio.sleep(3.5 if warmings else 1.5)
        assert len(server.served) == 2 + warmings
        assert bool(re.search(r"warming +[1-9]", (await slash(session, "/cost")).text)) == bool(warmings)
