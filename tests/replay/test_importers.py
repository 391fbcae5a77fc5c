import gzip
import json

import pytest
import zstandard

from helpers import code
from pleat.config.schema import ContextCompact
from pleat.context.journal import Journal
from pleat.replay import opening, simulate
from pleat.replay.importers import recording
from pleat.views.rows import Rows
from server import call

EDIT = {"file_path": "a.py", "old_string": "one", "new_string": "two"}
PATCH = "*** Begin Patch\n*** Update File: a.py\n@@\n-one\n+two\n*** End Patch"
RECORDINGS = {
    "claude code": [
        {"type": "file-history-snapshot"},
        {"type": "user", "timestamp": "2026-01-01T10:00:00.000Z", "message": {"role": "user", "content": "Fix it."}},
        {"type": "assistant", "message": {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}]}},
        {"type": "assistant", "message": {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "Edit", "input": EDIT}]}},
        {"type": "user", "isSidechain": True, "message": {"role": "user", "content": "A subagent's prompt."}},
        {"type": "user", "message": {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "ok"}]}},
        {"type": "assistant", "message": {"role": "assistant", "content": [{"type": "text", "text": "Fixed."}]}},
    ],
    "codex": [
        {"type": "session_meta", "payload": {}},
        *({"type": "response_item", "payload": item} for item in [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "<environment_context>a</environment_context>"}]},
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Fix it."}]},
            {"type": "reasoning", "summary": [{"text": "Hm."}]},
            {"type": "custom_tool_call", "call_id": "1", "name": "apply_patch", "input": PATCH},
            {"type": "custom_tool_call_output", "call_id": "1", "output": "ok"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Fixed."}]},
        ]),
    ],
    "pi": [
        {"type": "session", "id": "s"},
        *({"type": "message", "id": id, "parentId": parent, "message": message} for id, parent, message in [
            ("a", None, {"role": "user", "content": [{"type": "text", "text": "Fix it."}]}),
            ("x", "a", {"role": "assistant", "content": [{"type": "text", "text": "A branch that was left."}]}),
            ("b", "a", {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm."},
                {"type": "toolCall", "id": "1", "name": "edit", "arguments": {"path": "a.py", "edits": [{"oldText": "one", "newText": "two"}]}},
            ]}),
            ("c", "b", {"role": "toolResult", "toolCallId": "1", "content": [{"type": "text", "text": "ok"}]}),
            ("d", "c", {"role": "assistant", "content": [{"type": "text", "text": "Fixed."}]}),
        ]),
    ],
    "chat": [
        {"role": "system", "content": "Be good."},
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": None, "reasoning_content": "Hm.",
         "tool_calls": [{"id": "1", "function": {"name": "Edit", "arguments": json.dumps(EDIT)}}]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
        {"role": "assistant", "content": "Fixed."},
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", RECORDINGS)
async def test_another_agents_session_is_shown_and_carried_on(project, server, tmp_path, name):
    lines = [*map(json.dumps, RECORDINGS[name]), '{"type": "from the future"}', "[1]", '{"cut sho']
    (file := tmp_path / "theirs.jsonl").write_text("\ufeff" + "\r\n".join(lines))
    loaded = recording.load(file)
    shown = [row.format_plain() for row in Rows(Journal(loaded.events).context).rows[1:]]
    assert shown == ["> Fix it.", "(thinking) Hm.", "  ▸ edit_file a.py  +1 −1", "Fixed."]
    assert loaded.skipped == 2  # An entry of a new kind is not damaged.
    async with project.session(opening.make_resumable(file, project.config.settings)) as carried:
        await project.turn(carried)
    assert server.last.roles == ["user", "assistant", "tool", "assistant", "user"]
    assert "You are Pleat" in server.last.text


@pytest.mark.slow
async def test_simulate_runs_the_real_policies_with_no_model(project, server):
    project.set(context_compact={"keep_recent_tool_results": 999}).put("cart.py", code("cart", 900))
    edit = call("edit_file", path="cart.py", old_text="value_cart_3 = compute(3, scale)", new_text="pass")
    async with project.session() as recorded:
        await project.turn(recorded, call("read_file", path="cart.py"), *project.reads(6), edit, *project.reads(70))
    events, asked = recording.load(recorded.path).events, server.attempts
    scores = await simulate.compare([events], simulate.build_presets(ContextCompact()), 32_000)
    never, keep, summary, auto = scores.values()
    assert max(never.sizes) > 32_000 > max(max(score.sizes) for score in (keep, summary, auto))
    assert [(score.in_view, score.edits) for score in (never, keep, auto)] == [(1, 1), (0, 1), (1, 1)]
    assert (keep.look_ups, auto.look_ups) == (1, 0)
    assert summary.summaries > auto.summaries
    assert keep.cost < never.cost
    assert server.attempts == asked
    assert list(simulate.render_table(scores))[1].split()[:2] == ["never", "1.00"]


def shown(tmp_path, entries, name="theirs.jsonl", opener=open):
    with opener(tmp_path / name, "wb") as file:
        file.write("\n".join(map(json.dumps, entries)).encode())
    loaded = recording.load(tmp_path / name)
    assert not loaded.skipped
    return Rows(Journal(loaded.events).context).rows[1:]


def test_claude_code_plays_as_its_user_saw_it(tmp_path):
    def entry(uuid, parent, role, content):
        return {"type": role, "uuid": uuid, "parentUuid": parent, "message": {"role": role, "content": content}}

    def using(id):
        return [{"type": "tool_use", "id": id, "name": "Bash", "input": {"command": id}}]

    rows = shown(
        tmp_path,
        [
            entry(
                "a",
                None,
                "user",
                "<command-message>fix</command-message><command-name>/fix</command-name><command-args>tax</command-args>",
            ),
            entry("b", "a", "assistant", using("one")),
            entry("c", "b", "assistant", using("two")),
            entry(
                "d", "b", "user", [{"type": "tool_result", "tool_use_id": "one", "content": "No.", "is_error": True}]
            ),
            entry("e", "c", "user", [{"type": "tool_result", "tool_use_id": "two", "content": "ok"}]),
            entry("x", "e", "user", "A turn that was rewound."),
            entry("y", "x", "assistant", "Its answer."),
            {"type": "custom-title", "customTitle": "Tax"},
            entry("f", "e", "user", "Thanks.<system-reminder>Unseen</system-reminder>"),
        ],
    )
    assert [row.format_plain() for row in rows] == [
        "> /fix tax",
        "  ▸ bash one  No.",
        "  ▸ bash two  1 line",
        "> Thanks.",
    ]


@pytest.mark.parametrize(("name", "opener"), [("a.jsonl.gz", gzip.open), ("a.jsonl.zst", zstandard.open)])
def test_codex_failures_rollbacks_and_compressed_files(tmp_path, name, opener):
    items = [
        {"type": "message", "role": "user", "content": "Test it."},
        {"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": '{"cmd": "make"}'},
        {"type": "function_call_output", "call_id": "1", "output": "Process exited with code 2\nOutput:\nno rule"},
        {"type": "web_search_call", "action": {"query": "make"}},
        {"type": "message", "role": "user", "content": "Taken back."},
    ]
    entries = [{"type": "response_item", "payload": item} for item in items]
    rows = shown(
        tmp_path,
        [*entries, {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}],
        name,
        opener,
    )
    assert [row.kind for row in rows] == ["user", "tool", "info"]
    assert not rows[1].result.output.ok


def test_a_recent_codex_recording_shows_its_commands_and_only_what_the_user_typed(tmp_path):
    script = r"""const patch = "*** Begin Patch\n*** Add File: a.py\n+a\n*** End Patch"; await tools.apply_patch(patch);
    const r = await tools.exec_command({"cmd": 'echo \'a\'\n', yield_time_ms: 1}); text(r.output)"""
    items = [
        *({"type": "message", "role": "user", "content": text} for text in ("Warning: a note of Codex's", "Go.")),
        {"type": "custom_tool_call", "name": "exec", "call_id": "1", "input": script},
        {"type": "custom_tool_call_output", "call_id": "1", "output": "Script completed\nWall time 1 s\nOutput:\n\na"},
    ]
    entries = [{"type": "response_item", "payload": item} for item in items]
    entries.insert(2, {"type": "event_msg", "payload": {"type": "user_message", "message": "Go."}})
    (file := tmp_path / "rollout.jsonl").write_text("\n".join(map(json.dumps, entries)))
    user, reply, printed, _ = recording.load(file).events[3:]
    assert (user.text, printed.output.text) == ("Go.", "a")
    assert [call.parsed() for call in reply.calls] == [{"command": "echo 'a'\n"}, {"path": "a.py", "content": "a"}]


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_of_chat_messages_opens(tmp_path, indent):
    messages = [{"role": "user", "content": "Fix it."}, {"role": "assistant", "content": "Fixed."}]
    (file := tmp_path / "chat.json").write_text("\ufeff\n" + json.dumps(messages, indent=indent))
    said = [event.text for event in recording.load(file).events if event.type in ("user", "reply")]
    assert said == ["Fix it.", "Fixed."]
