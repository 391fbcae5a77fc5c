"""Whatever happens, and in whatever order, the fold gives a valid request, and the same one after a resume."""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dialects
from pleat.commands import context_edits
from pleat.compaction import budget, truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import manual, micro
from pleat.config.schema import ContextCompact
from pleat.context.context import Context
from pleat.context.journal import Journal
from pleat.errors import UsageError
from pleat.models.client import build_body
from pleat.replay.recorded_disk import RecordedDisk
from pleat.transcript import storage
from pleat.transcript.events import Call, Reply, Rewind, Setup, User
from pleat_tools.tool import Output

ACTIONS = [
    "say",
    "step",
    "step",
    "step",
    "answer",
    "interrupt",
    "crash",
    "fold",
    "compact",
    "uncompact",
    "resume",
    "pin",
    "unpin",
    "by-hand",
    "rewind",
]
WIRES = {"openai-compatible": dialects.Chat, "openai": dialects.Responses, "anthropic": dialects.Messages}


async def summarise(question):
    return Reply(text="A summary.")


def step(journal, number, finished):
    arguments = ['{"path": "a.py"}', "{broken", "", json.dumps({"content": "x" * 500})]
    calls = tuple(
        Call(id=f"c{journal.next_id}-{n}", name="tool", arguments=arguments[(number + n) % 4])
        for n in range(number % 3 + 1)
    )
    journal.record(truncate.measure_reply(Reply(text="Next." * (number % 2), reasoning="Hm. " * number, calls=calls)))
    for call in calls if finished else calls[1:]:
        journal.record(
            truncate.fit_result(journal.next_id, call.id, Output(text=f"line {number} of output\n" * number * 9), 600)
        )


async def act(action, number, compactor):
    journal, context = compactor.journal, compactor.context
    some = list(context.items)[number % len(context.items)] if context.items else 0
    if action == "say":
        journal.record(truncate.fit_message(journal.next_id, User(text=f"Request {number}."), 500))
    elif action in ("step", "crash"):
        step(journal, number, action == "step")
    elif action in ("answer", "interrupt"):
        journal.record(
            truncate.measure_reply(
                Reply(text="So." * (number % 2), ending="done" if action == "answer" else "interrupted")
            )
        )
    elif action == "fold":
        await micro.fold(compactor)
    elif action == "compact":
        await manual.compact_now(compactor, "")
    elif action == "rewind":
        journal.record(Rewind(text="Back."), context.branch[1:][number % (len(context.branch) - 1)].id)
    with contextlib.suppress(UsageError):
        if action == "uncompact":
            context_edits.uncompact(compactor)
        elif action == "pin":
            context_edits.pin_item(compactor, some) if number % 2 else context_edits.pin_text(
                compactor, f"Pin {number}."
            )
        elif action == "unpin":
            context_edits.unpin(compactor, "")
        elif action == "by-hand":
            (context_edits.fold if number % 2 else context_edits.restore)(compactor, some)


async def play(actions, keep, folder):
    options = ContextCompact(keep_recent_tool_results=keep)
    journal = Journal.create(folder, folder)
    journal.record(Setup(model="m", system="Be good.", **budget.derive_sizes(6000, 500, options)))
    for action, number in actions:
        if action == "resume":
            before = journal.context.request()
            journal = Journal(storage.read(journal.file.path)[0], journal.file)
            assert journal.context.request() == before
        await act(action, number, Compactor(journal, options, summarise, RecordedDisk()))
        request = journal.context.request()
        for provider, wire in WIRES.items():
            body = build_body(type(request)(request.setup.model_copy(update={"provider": provider}), request.messages))
            dialects.check_order(wire.read(body, SimpleNamespace(dialect="", issued={}, headers={})))
        sent = "\n".join(message.text for message in request.messages)
        for pin in journal.context.pins.values():
            assert pin.text in sent or journal.context.items[pin.target].state != "folded"
    journal.file.close()


@pytest.mark.slow
@settings(max_examples=120)
@given(
    st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 40)), min_size=8, max_size=40),
    st.sampled_from([0, 2, "auto"]),
)
def test_any_history_gives_a_valid_request(actions, keep):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(play(actions, keep, Path(folder)))


def test_the_size_is_the_servers_count_plus_a_scaled_estimate():
    journal = Journal()
    journal.record(Setup(model="m", system_tokens=900))
    journal.record(User(text="", tokens=100))
    journal.record(Reply(text="a", tokens=50, usage={"input": 1500}))
    assert journal.context.tokens == 1500 + 75
    assert Context.of(journal.context.branch).tokens == 1575


def test_a_text_counts_the_same_before_and_after_the_vocabulary_loads():
    texts = ["Please look at the cart and add the tax. " * 20, "a1-" * 900]
    script = f"""from pleat.context import tokens
first = [tokens.count(text) for text in {texts!r}]
tokens.load()
assert first == [tokens.count(text) for text in {texts!r}] and first[1] > 1500"""
    subprocess.run([sys.executable, "-c", script], check=True)
