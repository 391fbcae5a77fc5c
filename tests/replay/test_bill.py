"""`pleat simulate` with no file."""

import json
import re

import pytest

from helpers import invoke, lines_with
from pleat.config.schema import ContextCompact
from pleat.replay.bill import pricing
from pleat.replay.bill.calibration import calibrate
from pleat.replay.importers import recording
from replay import made_up


@pytest.fixture
def put(home):
    def write(name, text):
        (file := home / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text if isinstance(text, str) else "".join(json.dumps(entry) + "\n" for entry in text))
        return file

    return write


def dollars(printed):
    rows = re.findall(r"(?m)^ *(\w[\w ]+?) +([-+]?)\$([\d.]+)  ", printed)
    return {name: float(sign + amount) for name, sign, amount in rows}


def test_the_parts_add_up_a_repeated_request_counts_once_and_a_damaged_file_is_named(put):
    text = made_up.recorded(made_up.day(3), "a")
    for name in ("first", "resumed"):
        put(f".claude/projects/p/{name}.jsonl", text)
    put(".claude/projects/p/cut.jsonl", made_up.recorded(made_up.day(1), "b")[:-50])
    damaged = put(".codex/sessions/2026/damaged.jsonl", "\0\0 not JSON")
    result = invoke("simulate")
    assert result.exit_code == 0
    assert f"Skipped: {damaged}" in result.stderr
    assert "cut.jsonl: skipped 1" in result.stderr
    assert "Read 4 of 4 files" in result.stderr
    assert result.stdout.startswith("2 sessions, 131 requests")
    billed, compaction, prompt, cache, with_pleat = dollars(result.stdout).values()
    assert compaction < 0
    assert prompt < 0
    assert cache == 0
    assert billed + compaction + prompt == pytest.approx(with_pleat, abs=0.02)
    assert "░" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_what_a_recording_hides_is_measured_from_its_usage(put):
    found = calibrate(recording.load(put("a.jsonl", made_up.recorded(made_up.day(1), "a"))))
    thought = [event.thought_tokens for event in found.events if event.type == "reply"]
    assert found.prompt == pytest.approx(made_up.PROMPT, rel=0.02)
    assert found.scale == pytest.approx(1, abs=0.05)
    assert thought[5] == pytest.approx(made_up.HIDDEN, abs=20)


def test_where_compaction_would_not_have_saved_that_is_said(put):
    """The session ends just after a fold, which is never repaid."""
    events = made_up.day(2)
    second_request = [n for n, event in enumerate(events) if event.type == "user"][1]
    put(".claude/projects/p/short.jsonl", made_up.recorded(events[: second_request + 3], "a"))
    printed = invoke("simulate", "--set", "keep_recent_tool_results=3").stdout
    assert lines_with(printed, "not", "saved", "1 session")
    assert "short.jsonl" in printed
    assert dollars(printed)["compaction"] > 0


def claude_code(model):
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 4000, "cache_creation_input_tokens": 2000}
    usage |= {"output_tokens": 500, "cache_creation": {"ephemeral_1h_input_tokens": 2000}}
    message = {"role": "assistant", "id": "a", "model": model, "usage": usage, "content": "Done."}
    return [
        {"type": "user", "message": {"role": "user", "content": "Go."}},
        *[{"type": "assistant", "message": message}] * 2,
    ]


def codex(model):
    usage = {"input_tokens": 7000, "cached_input_tokens": 4000, "output_tokens": 500}
    said = [("user", "input_text", "Go."), ("assistant", "output_text", "Done.")]
    items = ({"type": "message", "role": role, "content": [{"type": kind, "text": text}]} for role, kind, text in said)
    counted = {"type": "token_count", "info": {"last_token_usage": usage, "total_token_usage": usage}}
    return [
        {"type": "turn_context", "payload": {"model": model}},
        *({"type": "response_item", "payload": item} for item in items),
        *[{"type": "event_msg", "payload": counted}] * 2,
    ]


def pi(model):
    usage = {"input": 1000, "cacheRead": 4000, "cacheWrite": 2000, "output": 500}
    reply = {"role": "assistant", "model": model, "usage": usage, "content": [{"type": "text", "text": "Done."}]}
    return [{"type": "message", "message": each} for each in ({"role": "user", "content": "Go."}, reply)]


@pytest.mark.parametrize(
    ("agent", "model", "millionths"),
    [
        (claude_code, "claude-opus-4-5", 1000 * 5 + 4000 * 0.5 + 2000 * 10 + 500 * 25),
        (codex, "gpt-5.4", 3000 * 2.5 + 4000 * 0.25 + 500 * 15),
        (pi, "claude-opus-4-5", 1000 * 5 + 4000 * 0.5 + 2000 * 6.25 + 500 * 25),
    ],
)
def test_each_agents_usage_is_priced_at_its_models_prices(put, agent, model, millionths):
    (step,) = pricing.price_file(put("a.jsonl", agent(model)), ContextCompact()).steps
    assert step.billed == pytest.approx(millionths / 1e6)
    assert "price is not known" in pricing.price_file(put("b.jsonl", agent("nameless")), ContextCompact()).fault


def test_requests_that_a_rewind_left_behind_were_billed_too(put):
    question, reply, _ = claude_code("claude-opus-4-5")
    again = reply | {"message": reply["message"] | {"id": "b", "content": "Half an emoji: \ud83d"}}
    left = reply | {"message": reply["message"] | {"id": "c"}}
    entries = zip([question, reply, question, left, question, again], "123456", [None, *"12325"], strict=True)
    file = put("a.jsonl", [entry | {"uuid": id, "parentUuid": parent} for entry, id, parent in entries])
    steps = pricing.price_file(file, ContextCompact()).steps
    assert [step.key for step in steps] == ["a", "b", "c"]
    assert steps[2].with_pleat == steps[2].billed > 0


def test_a_cache_of_an_hour_is_not_taken_for_compactions_saving(put):
    entries = list(map(json.loads, made_up.recorded(made_up.day(1), "a").splitlines()))
    for n, entry in enumerate(entries):
        entry["timestamp"] = f"2026-01-01T{n // 12:02}:{n % 12 * 5:02}:00Z"
        if usage := entry["message"].get("usage"):
            usage["cache_creation"] = {"ephemeral_1h_input_tokens": usage["cache_creation_input_tokens"]}
    put(".claude/projects/p/slow.jsonl", entries)
    found = dollars(invoke("simulate").stdout)
    assert found["the cache"] == 0
    assert found["compaction"] > 0


def test_history_that_a_file_lacks_is_not_taken_for_compactions_saving(put, monkeypatch):
    monkeypatch.setattr(made_up, "PROMPT", 130_000)
    put(".claude/projects/p/resumed.jsonl", made_up.recorded(made_up.day(1), "a"))
    found = dollars(invoke("simulate").stdout)
    assert abs(found["compaction"]) < found["Really billed"] * 0.03


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"model": "nameless"}, "1 request in"),
        ({"usage": {"input_tokens": 5, "output_tokens": -(10**6)}}, "skipped 1"),
        (
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": [], "content": "a"}]},
            "could not be read",
        ),
    ],
)
def test_an_odd_request_is_named_and_the_rest_is_counted(put, change, told):
    question, reply, _ = claude_code("claude-opus-4-5")
    first, odd = (reply | {"message": reply["message"] | each} for each in ({"id": "b"}, {"id": "c"} | change))
    put(".claude/projects/p/good.jsonl", [question, first])
    put(".claude/projects/p/odd.jsonl", [question, first, question, odd])
    result = invoke("simulate")
    assert told in result.stderr
    assert result.stdout.startswith("1 session, 1 request,")


def test_with_no_sessions_it_says_where_it_looked(home):
    result = invoke("simulate")
    assert result.exit_code == 2
    assert str(home / ".codex/sessions") in result.stderr
