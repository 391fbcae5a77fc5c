"""Each server here refuses what a real provider is reported to refuse."""

import base64
import io
import json

import PIL.Image
import pytest

import dialects
from helpers import of_type
from pleat.config.providers import traits
from pleat.config.proxies import build_http_options
from pleat.config.schema import Llm
from pleat.context.journal import Journal
from pleat.models import catalogue
from pleat.models.client import build_body
from pleat.models.protocols import chat
from pleat.models.sign_in import browser
from pleat.transcript.events import Call, Fold, Replacement, Reply, Setup, User
from server import Step, call


def error(message, **more):
    return json.dumps({"error": {"message": message, **more}})


def png(side=8):
    PIL.Image.new("RGB", (side, 8)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


async def outcome_of(project, *steps):
    project.server.steps = list(steps)
    async with project.session() as session:
        return await session.send("Go."), session


def notices(session):
    return " ".join(notice.text for notice in of_type(session, "notice"))


@pytest.mark.parametrize(
    ("llm", "field", "value"),
    [
        (
            {"provider": "anthropic", "model": "claude-sonnet-5-6"},
            "thinking",
            {"type": "adaptive", "display": "summarized"},
        ),
        ({"provider": "anthropic", "model": "claude-haiku-4-5"}, "thinking", None),
        ({"provider": "openai", "model": "gpt-5.6"}, "reasoning", {"summary": "auto"}),
        ({"provider": "openai", "model": "gpt-4.1"}, "reasoning", None),
    ],
)
async def test_a_model_that_reasons_unasked_is_asked_to_show_it(project, server, llm, field, value):
    await project.set(llm=llm).run()
    assert server.last.body.get(field) == value


async def test_a_summary_that_reasoning_crowded_out_is_asked_for_with_more_room(project, server):
    server.summary = lambda: (
        Step("THE SUMMARY") if server.asked.body["max_tokens"] > 4000 else Step(reasoning="Hm.", finish="length")
    )
    await project.run(*project.reads(2), call("compact"))
    assert "THE SUMMARY" in server.last.text
    assert len(server.summaries) == 2


async def test_ollamas_model_is_loaded_to_learn_its_window(server):
    def load(body, headers):
        server.pages["/api/ps"] = {"models": [{"name": body["model"], "context_length": 8192}]}
        return 200, ["{}"]

    llm = Llm(provider="ollama", base_url=server.url, model="m")
    assert (await catalogue.info(llm)).window == 4096
    server.pages["/api/ps"], server.posted["/api/generate"] = {"models": []}, load
    assert (await catalogue.info(llm)).window == 8192


@pytest.mark.parametrize("variable", ["ALL_PROXY=socks5://%s", "ALL_PROXY=socks://%s", "http_proxy=http://%s"])
async def test_a_model_on_this_machine_is_never_reached_through_a_proxy(project, monkeypatch, variable):
    monkeypatch.setenv(*(variable % f"127.0.0.1:{browser.free_port()}").split("="))
    del project.settings["llm"]["context_window"]
    assert (await outcome_of(project.set()))[0].text == "Done."
    assert build_http_options("https://api.invalid/v1")


async def test_a_model_that_takes_tools_only_over_responses_is_switched(project, server):
    server.refuse = lambda body: (
        "messages" in body and (400, error("Function tools are not supported. Please use /v1/responses instead."))
    )
    outcome, session = await outcome_of(project, *project.reads(1))
    assert outcome.text == "Done."
    assert server.paths[1:] == ["/v1/responses"] * 2
    assert "Responses" in notices(session)


async def test_claude_behind_a_gateway_keeps_its_cache(project, server):
    server.refuse = lambda body: (
        "cache_control" in body and (400, error("cache_control: Extra inputs are not permitted"))
    )
    await project.set(llm={"model": "bedrock/claude-x"}).run(*project.reads(2), call("compact"))
    assert server.last.body["messages"][-1]["content"][-1]["cache_control"]
    assert "tool_choice" not in server.summaries[0].body


@pytest.mark.parametrize(("model", "warnings"), [("claude-x", 1), ("scripted", 0)])
async def test_a_provider_that_should_cache_and_does_not_is_named_once(project, server, model, warnings):
    server.caches = False
    _, session = await outcome_of(project.set(llm={"model": model}), *project.reads(12, 8000))
    assert notices(session).count("Nothing was cached") == warnings


@pytest.mark.parametrize("provider", ["openai-compatible", "openai", "anthropic"])
@pytest.mark.parametrize(("reason", "attempts"), [("refusal", 1), ("content_filter", 1), ("from_the_future", 3)])
async def test_a_reply_that_did_not_finish_is_no_answer(project, server, monkeypatch, provider, reason, attempts):
    monkeypatch.setattr("pleat.models.client._choose_backoff", lambda failures: 0)
    steps = [Step("Half a", [("write_file", {"path": "a", "content": ""})], finish=reason) for _ in range(3)]
    outcome, _ = await outcome_of(project.set(llm={"provider": provider}), *steps)
    assert (outcome.status, server.attempts) == ("failed", attempts)
    assert not (project.root / "a").exists()


@pytest.mark.parametrize(
    "step",
    [
        Step("<tool_call><function=bash><parameter=command>ls"),
        Step('{"name": "bash", "arguments": {}}'),
        Step(reasoning="Hm."),
    ],
)
async def test_a_call_as_text_or_reasoning_alone_is_asked_for_again_and_never_a_success(project, server, step):
    assert (await outcome_of(project, step, Step("Write `<tool_call>` for that.")))[0].status == "done"
    server.steps = [step] * 3
    assert (await project.invoke("-p", "Go.")).exit_code == 1


@pytest.mark.parametrize("text", ["<think>Six times seven.</think>\n\n42", "Six times seven.\n</think>\n\n42"])
@pytest.mark.parametrize("size", [1, 3, 100])
def test_reasoning_in_tags_is_no_part_of_the_answer(text, size):
    reader = chat.Reader()
    for at in range(0, len(text), size):
        reader.feed({"choices": [{"delta": {"content": text[at : at + size]}}]})
    reader.feed({"choices": [{"finish_reason": "stop"}]})
    reply = reader.reply(Setup(model="m"))
    assert (reply.text, reply.reasoning) == ("42", "Six times seven.")


async def test_a_list_that_comes_as_a_string_is_taken(project):
    assert await project.run(call("todo", items='[{"id": 1, "text": "Tax"}]')) == ["v1: 1 pending"]


@pytest.mark.parametrize(
    ("most", "message", "left"),
    [
        (2, "Too many images in request: 3, maximum is 2", 1),
        (0, "image dimensions exceed max allowed size", 0),
        (0, "this model does not support multimodal requests", 0),
    ],
)
async def test_images_that_are_refused_are_left_out_for_good(project, server, most, message, left):
    server.refuse = lambda body: json.dumps(body).count("data:image") > most and (400, error(message))
    project.put("a.png", png())
    outcome, session = await outcome_of(project, *(call("read_file", path=f"{'./' * n}a.png") for n in range(3)))
    async with project.session(session.path) as resumed:
        await project.turn(resumed)
    assert outcome.status == "done"
    assert "left out" in notices(session)
    assert json.dumps(server.last.body).count("data:image") == left


async def test_a_large_image_is_scaled_down(project, server):
    project.put("a.png", png(9000))
    _, session = await outcome_of(project, call("read_file", path="a.png"))
    (image,) = of_type(session, "result")[0].output.images
    assert PIL.Image.open(io.BytesIO(base64.b64decode(image.data))).width == 2000


async def test_reasoning_that_the_server_cannot_read_is_left_out(project, server):
    server.refuse = lambda body: (
        "secret-rs" in json.dumps(body) and (400, error("No.", code="invalid_encrypted_content"))
    )
    outcome, session = await outcome_of(
        project.set(llm={"provider": "openai"}), Step(calls=[("glob", {"pattern": "*"})], reasoning="Hm.")
    )
    assert outcome.status == "done"
    assert "earlier reasoning" in notices(session)


async def test_a_schema_that_is_refused_is_given_in_words(project, server):
    server.refuse = lambda body: (
        body["tools"][4]["function"]["parameters"]["properties"] and (400, error("tools.4.custom.input_schema: bad"))
    )
    outcome, session = await outcome_of(project)
    assert outcome.status == "done"
    assert "schema of grep" in notices(session)
    assert '"pattern"' in server.last.body["tools"][4]["function"]["description"]


async def test_a_gateways_error_is_shown_in_the_providers_words_with_what_to_try(project, server):
    server.refuse = lambda body: (400, error("Provider returned error", metadata={"raw": error("Odd block 7")}))
    outcome, _ = await outcome_of(project)
    assert "Odd block 7" in outcome.text
    assert "/compact" in outcome.text


async def test_a_plan_that_counts_the_output_limit_still_gets_its_first_answer(project, server):
    limit = error(
        "Request too large on tokens per minute (TPM): Limit 8000, Requested 9700", code="rate_limit_exceeded"
    )
    server.refuse = lambda body: len(json.dumps(body)) // 4 + body["max_tokens"] > 8000 and (413, limit)
    assert (await outcome_of(project.set(llm={"provider": "groq"})))[0].text == "Done."
    assert len(server.paths) == 2


@pytest.mark.parametrize("is_about_size", [True, False])
async def test_an_unexplained_refusal_of_the_largest_request_gets_one_smaller_try(project, server, is_about_size):
    def refuse(body):
        is_refused = len(json.dumps(body)) > 60_000 if is_about_size else len(server.requests) > 12
        return is_refused and (400, error("Bad request"))

    server.refuse = refuse
    outcome, session = await outcome_of(project, *project.reads(16, 4000))
    assert outcome.status == ("done" if is_about_size else "failed")
    assert (session.context.setup.window < 20_000) is is_about_size


def test_geminis_signatures_outlast_a_fold():
    setup = Setup(
        model="google/gemini-3",
        provider="openrouter",
        recorded_traits=traits.find_traits("openrouter", "google/gemini-3"),
    )
    details = [{"type": "reasoning.text", "text": "Hm."}, {"type": "reasoning.encrypted", "data": "SIGNED"}]
    calls = (Call(id="1", name="glob", arguments="{}"),)
    journal = Journal()
    for event in (
        setup,
        User(text="Go."),
        Reply(calls=calls, native={"by": "openrouter/google/gemini-3", "reasoning_details": details}),
    ):
        journal.record(event)
    journal.record(Fold(replacements=(Replacement(id=2, text="", calls=calls, tokens=1),)))
    assert build_body(journal.context.request())["messages"][1]["reasoning_details"] == details[1:]


@pytest.mark.parametrize(
    ("model", "effort", "refusals", "thinking"),
    [
        (
            "claude-haiku-4-5",
            "high",
            {"output_config": "This model does not support the effort parameter."},
            "adaptive",
        ),
        ("claude-opus-5", "none", {}, "disabled"),
        ("claude-sonnet-5-5", "none", {"disabled": 'Send "between_tools" instead.'}, "between_tools"),
        (
            "claude-opus-5-5",
            "none",
            {kind: f"thinking.type.{kind} is not supported" for kind in ("disabled", "between_tools")},
            None,
        ),
    ],
)
async def test_effort_is_sent_in_the_form_that_the_model_takes(project, server, model, effort, refusals, thinking):
    server.refuse = lambda body: next(
        ((400, said) for word, said in refusals.items() if f"'{word}'" in str(body)), None
    )
    await project.set(llm={"provider": "anthropic", "model": model, "reasoning_effort": effort}).run()
    assert server.last.body.get("thinking", {}).get("type") == thinking
    assert "output_config" not in server.last.body


@pytest.mark.parametrize(
    "said", ["`thinking` blocks in the latest assistant message cannot be modified", "Corrupted thought signature."]
)
async def test_reasoning_that_is_called_changed_is_left_out(project, server, said):
    server.refuse = lambda body: (400, said) if "'signature'" in str(body) else None
    step = Step(reasoning="Hm.", calls=[("glob", {"pattern": "*"})])
    await project.set(llm={"provider": "anthropic"}).run(step)
    assert len(server.requests) == 2
    assert "Hm." not in str(server.last.body)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("subscription_sharing_usage_limit_exceeded", "after some hours"),
        ("subscription_sharing_user_not_eligible", "another account"),
        ("invalid_prompt", "Reword it"),
        ("content_filter", "Reword it"),
    ],
)
async def test_a_final_error_in_a_stream_is_not_tried_again(project, server, code, advice):
    failed = {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
    server.posted["/v1/responses"] = lambda body, headers: (200, dialects.events(failed))
    done = await project.set(llm={"provider": "openai"}).invoke("-p", "Go.")
    assert advice in done.stderr
    assert server.paths == ["/v1/responses"]
