import json

import pytest

from dialects import events
from helpers import of_type
from pleat.transcript.answers import decline_unasked
from server import call

HIT = {"url": "https://docs.example/tax", "title": "Tax rules"}
DENIED = {"url": "https://denied.example/", "title": "Not for you"}
PRICES = {"input": 1, "output": 1}


def by_claude(body):
    is_first = len(body["messages"]) == 1
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
    results = {"type": "web_search_tool_result", "tool_use_id": "s1", "content": [HIT, DENIED]}
    deltas = [{"type": "input_json_delta", "partial_json": '{"query": "tax"}'}]
    if not is_first:
        assert body["messages"][1]["content"][0]["input"] == {"query": "tax"}
        deltas = [{"type": "citations_delta", "citation": HIT | {"cited_text": "It is 20%."}}]
    blocks = [search, results] if is_first else [{"type": "text", "text": "Not for you"}]
    return events(
        {"type": "message_start", "message": {"usage": {"input_tokens": 1000}}},
        *({"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)),
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "message_delta", "delta": {"stop_reason": "pause_turn" if is_first else "end_turn"}},
        {"type": "message_stop"},
    )


def by_openai(body):
    assert body["include"] == ["web_search_call.action.sources"]
    item = {"type": "web_search_call", "id": "s1", "action": {"sources": [{"url": HIT["url"]}]}}
    return events(
        {"type": "response.output_item.done", "item": item},
        {"type": "response.output_text.delta", "delta": "It is 20%."},
        {"type": "response.output_text.annotation.added", "annotation": {"type": "url_citation", **HIT}},
        {"type": "response.completed", "response": {"usage": {"input_tokens": 2000, "output_tokens": 0}}},
    )


def by_openrouter(body):
    delta = {"content": "So.", "annotations": [{"url_citation": HIT | {"content": "It is 20%."}}]}
    chunk = {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "cost": 0.012}}
    return [f"data: {json.dumps(chunk)}\n\n", "data: [DONE]\n\n"]


@pytest.mark.parametrize(
    ("provider", "kind", "search"),
    [
        ("anthropic", "web_search_20250305", by_claude),
        ("openai", "web_search", by_openai),
        ("openrouter", "openrouter:web_search", by_openrouter),
    ],
)
async def test_a_search_is_a_request_apart_that_follows_the_rules_and_is_paid_for(
    project, server, provider, kind, search
):
    answer = server.answer
    server.answer = lambda path, body, headers: (
        (200, search(body)) if body["tools"][0].get("type") == kind else answer(path, body, headers)
    )
    project.set(llm={"provider": provider, "prices": PRICES}, permissions={"deny": ["net(denied.example)"]})
    async with project.session() as session:
        await project.turn(session, call("web_search", query="tax"))
    (found,) = server.last.results
    assert "Tax rules\nhttps://docs.example/tax\n" in found
    assert "It is 20%." in found
    assert "Not for you" not in found
    assert sum(spend.usage.cost for spend in of_type(session, "spend")) == pytest.approx(0.012)
    assert server.requests[0].tokens < 2000
    assert "approval" in (await project.run(call("web_search", query="tax"), ask=decline_unasked))[0]


async def test_it_is_offered_only_where_the_provider_has_one(project, server):
    await project.run()
    assert "web_search" not in json.dumps(server.last.body["tools"])
