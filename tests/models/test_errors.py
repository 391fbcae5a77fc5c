import email.utils
import json
import socket
import time

import pytest

from helpers import lines_with
from pleat.models.errors import ModelError, Overflow, Transient, classify
from server import Step


def error(message, **more):
    return json.dumps({"error": {"message": message, **more}})


OVERFLOWS = [
    (400, error("Too long.", code="context_length_exceeded"), None),
    (400, error("Input tokens exceed the configured limit of 272,000 tokens."), 272_000),
    (None, error("Your input exceeds the context window of this model."), None),
    (400, error("prompt is too long: 215000 tokens > 200000 maximum"), 200_000),
    (413, error("Request exceeds the maximum size", type="request_too_large"), None),
    (
        400,
        "[" + error("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).") + "]",
        1_048_576,
    ),
    (
        400,
        error("This endpoint's maximum context length is 131072 tokens. However, you requested about 140000"),
        131_072,
    ),
    (400, error("This model's maximum context length is 32768 tokens. Your prompt has at least 32769 tokens"), 32_768),
    (400, error("litellm.ContextWindowExceededError: too long"), None),
    (400, error("Your request exceeded model token limit: 262144"), 262_144),
    (400, error("Range of input length should be [1, 129024]"), 129_024),
    (400, error("Prompt contains 40000 tokens, too large for model with 32768 maximum context length"), 32_768),
    (400, error("Please reduce the length of the messages or completion."), None),
    (400, error("request too big", type="exceed_context_size_error", n_prompt_tokens=9000, n_ctx=8192), 8192),
    (500, error("request too big", type="exceed_context_size_error", n_ctx=4096), 4096),
    (400, error("The number of tokens to keep is greater than the context length (n_keep: 5000 >= n_ctx: 4096)"), 4096),
    (400, error("The model is loaded with context length of only 4096 tokens"), 4096),
    (None, error("Context size has been exceeded."), None),
    (400, error("the input is longer than the context length"), None),
    (500, error("no user query found in messages"), None),
    (400, error("This model's maximum prompt length is 131072 but the request contains 140000 tokens."), 131_072),
    (400, error("Input is too long for requested model."), None),
    (400, error("prompt token count of 140000 exceeds the limit of 128000"), 128_000),
    (400, error("invalid params, context window exceeds limit"), None),
    (400, error("Prompt exceeds max length"), None),
    (429, error("Request too large for gpt on tokens per min (TPM): Limit 30000, Requested 40000."), None),
    (413, error("Request too large on tokens per minute (TPM): Limit 6000, Requested 9000"), None),
]


@pytest.mark.parametrize(("status", "body", "window"), OVERFLOWS)
def test_each_overflow_wording(status, body, window):
    found = classify(status, body)
    assert isinstance(found, Overflow)
    assert found.window == window


FINAL = [
    *((429, error("No.", code=code)) for code in (
        "insufficient_quota", "credit_balance_exhausted", "project_spend_limit_exceeded", "enforced_spend_limit_reached",
        "exceeded_current_quota_error", "budget_exceeded",
    )),
    (429, "[" + error("No.", details=[{"quotaId": "GenerateRequestsPerDayPerProject"}]) + "]"),
    (422, error("No.", type="budget_exceeded")),
    (402, error("Pay first.")),
    (500, error("Jinja Exception: Conversation roles must alternate")),
]  # fmt: skip


@pytest.mark.parametrize(("status", "body"), FINAL)
async def test_what_is_never_retried(project, server, status, body):
    server.steps = [Step("Hello.", faults=[(status, body)])]
    async with project.session() as session:
        assert (await session.send("Go.")).status == "failed"
    assert server.attempts == 1


def test_what_is_retried_and_for_how_long():
    in_a_minute = email.utils.formatdate(time.time() + 60, usegmt=True)
    assert classify(429, error("Rate limit: reduce the length of the messages"), {"retry-after": "7"}).wait == 7
    assert classify(402, "", {"retry-after-ms": "250"}).wait == 0.25
    assert 50 < classify(503, "", {"retry-after": in_a_minute}).wait <= 60
    assert isinstance(classify(429, error("Slow down", code="insufficient_quota"), provider="qwen"), Transient)
    assert isinstance(classify(400, "", {"x-should-retry": "true"}), Transient)
    assert type(classify(500, "", {"x-should-retry": "false"})) is ModelError


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ((401, error("Incorrect API key")), "Check llm.api_key."),
        ((404, "<html><h1>Not found</h1></html>"), "Check llm.base_url"),
        ((404, error("The model `scripted` does not exist")), "name (scripted)"),
        ((200, "<html>Welcome</html>", {"Content-Type": "text/html"}), "Check llm.base_url"),
    ],
)
async def test_one_line_says_what_to_check(project, server, fault, advice):
    server.steps = [Step("Hello.", faults=[fault])]
    async with project.session() as session:
        outcome = await session.send("Go.")
    assert advice in outcome.text
    assert "\n" not in outcome.text
    assert server.attempts == 1


async def test_a_dead_server(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        project.set(llm={"base_url": f"http://127.0.0.1:{unused.getsockname()[1]}/v1", "max_retries": 1})
        async with project.session() as session:
            outcome = await session.send("Go.")
    assert outcome.status == "failed"
    assert lines_with(outcome.text, "llm.base_url", "server", "running")


async def test_lm_studios_empty_reply_is_an_overflow(project, server):
    steps = project.set(llm={"provider": "lm-studio"}).reads(12, 4000)
    steps[-1].faults = [(200, "", {"Content-Type": "text/event-stream"})]
    await project.run(*steps)
    assert server.requests[11].tokens < server.requests[10].tokens
