"""The three wire protocols as the test server speaks them, with the rules that their providers enforce."""

import hashlib
import json
import re


def render(message):
    calls = "".join(f"{name} {' '.join(map(str, given.values()))}" for _, name, given in message.get("calls", ()))
    return f"<{message['role']}>{message.get('reasoning', '')}{message['text']}{calls}"


def text_of(content):
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content or () if "text" in part)


def check_order(messages):
    waiting, seen = [], set()
    assert next(m["role"] for m in messages if m["role"] != "system") == "user", "the first message is not the user's"
    assert all(m["role"] != "system" for m in messages[1:]), "a second system message"
    for before, message in zip([{}, *messages], messages, strict=False):
        if message["role"] == "tool":
            assert message["id"] in waiting, "a result without its call"
            waiting.remove(message["id"])
            continue
        assert not waiting, "a call without its result"
        assert message["role"] != before.get("role"), "roles must alternate"
        assert message["text"].strip() or message.get("calls"), "an empty message"
        for id, name, given in message.get("calls", ()):
            assert id, "a bad call"
            assert id not in seen, "a bad call"
            assert re.fullmatch("[\\w-]+", name), "a bad call"
            assert isinstance(given, dict), "a bad call"
            seen.add(id)
            waiting.append(id)
    assert not waiting, "it ends with the assistant"
    assert messages[-1]["role"] != "assistant", "it ends with the assistant"


def sign(*parts):
    """As Claude's thinking is bound: to everything that came before it, cache marks aside."""

    def bare(value):
        if isinstance(value, dict):
            return {key: bare(inner) for key, inner in value.items() if key != "cache_control"}
        return [bare(inner) for inner in value] if isinstance(value, list | tuple) else value

    return hashlib.sha256(json.dumps(bare(parts), sort_keys=True).encode()).hexdigest()[:12]


def start_of_prompt(body, dialect):
    """What comes before the messages. Any change of it loses the whole cache."""
    effort = body.get("output_config", {}).get("effort") or body.get("reasoning", {}).get("effort")
    drops_tools = dialect == "deepseek" and body.get("tool_choice") == "none"
    return json.dumps([] if drops_tools else body.get("tools", []), separators=(",", ":")) + (effort or "")


def calls_of(step, server):
    raw = (given if isinstance(given, str) else json.dumps(given) for _, given in step.calls)
    return [(f"call_{server.attempts}_{n}", step.calls[n][0], given) for n, given in enumerate(raw)]


def words(step):
    return re.findall(r"(?s)\S*\s*", step.text)[:-1] if step.pause else [step.text] * bool(step.text)


class Chat:
    @staticmethod
    def read(body, server):
        dialect, messages = server.dialect, []
        assert ("max_tokens" in body) != ("max_completion_tokens" in body), "one output limit"
        server.effort = body.get("reasoning_effort")
        if dialect == "zai":
            assert body["tool_stream"], "the arguments would come in one late chunk"
            assert body["thinking"] == {"type": "enabled", "clear_thinking": False}, "the reasoning would be dropped"
        assert dialect != "mistral" or "stream_options" not in body, "extra_forbidden"
        for n, m in enumerate(body["messages"]):
            calls = [
                (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
                for c in m.get("tool_calls", ())
            ]
            thought = m.get("reasoning_content") or m.get("reasoning") or ""
            messages.append(
                {
                    "role": m["role"],
                    "text": text_of(m["content"]),
                    "calls": calls,
                    "id": m.get("tool_call_id"),
                    "reasoning": thought,
                }
            )
            if m["role"] == "user":
                assert n == 0 or body["messages"][n - 1]["role"] != "tool", "Unexpected role 'user' after 'tool'"
            if m["role"] != "assistant":
                continue
            assert not thought.strip() or server.issued[thought] == body["model"], "another model's reasoning"
            assert dialect != "deepseek" or m.get("reasoning_content"), "the thinking must be passed back"
            assert dialect not in ("groq", "mistral") or "reasoning_content" not in m, "an unknown field"
            assert dialect != "mistral" or all(re.fullmatch("[a-zA-Z0-9]{9}", c[0]) for c in calls), "a bad id"
            assert (
                dialect != "gemini" or not calls or m["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
            )
            for detail in m.get("reasoning_details", ()):
                assert detail["signature"] == sign(
                    body["model"], body.get("tools"), body["messages"][:n], detail["text"]
                ), "void thinking"
        return messages

    @staticmethod
    def write(step, body, server, usage):
        deltas, thought = [{"role": "assistant", "content": ""}], step.reasoning
        if thought:
            server.issued[thought] = body["model"]
            signature = sign(body["model"], body.get("tools"), body["messages"], thought)
            pieces = [{"text": thought[:3]}, {"text": thought[3:]}, {"signature": signature}]
            deltas += {
                "groq": [{"reasoning": thought}],
                "gemini": [],
                "mistral": [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]}],
                "openrouter": [
                    {"reasoning_details": [{"type": "reasoning.text", "index": 0, **piece}]} for piece in pieces
                ],
            }.get(server.dialect, [{"reasoning_content": thought}])
        deltas += [{"content": word} for word in words(step)]
        for index, (id, name, given) in enumerate(calls_of(step, server)):
            place = {"no-index": {}, "index-zero": {"index": 0}}.get(step.quirk, {"index": index})
            named = {"no-id": {}, "same-id": {"id": "same"}}.get(step.quirk, {"id": id})
            deltas.append({"tool_calls": [{**place, **named, "function": {"name": name, "arguments": given[:4]}}]})
            deltas.append({"tool_calls": [{**place, "function": {"arguments": given[4:]}}]})
            if server.dialect == "gemini" and index == 0:
                deltas.append({"tool_calls": [{"extra_content": {"google": {"thought_signature": f"signed-{id}"}}}]})
        chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
        chunks.append(
            {"choices": [{"delta": {}, "finish_reason": step.finish or ("tool_calls" if step.calls else "stop")}]}
        )
        counts = usage and {
            "prompt_tokens": usage[0],
            "prompt_tokens_details": {"cached_tokens": usage[1]},
            "completion_tokens": usage[2],
        }
        return [
            *(f"data: {json.dumps(chunk)}\n\n" for chunk in [*chunks, {"choices": [], "usage": counts}]),
            "data: [DONE]\n\n",
        ]


def events(*chunks):
    return [f"event: {chunk['type']}\ndata: {json.dumps(chunk)}\n\n" for chunk in chunks]


class Responses:
    @staticmethod
    def read(body, server):
        assert body["store"] is False
        assert all(tool.get("tools", [tool])[0]["strict"] is False for tool in body.get("tools", ()))
        messages = [{"role": "system", "text": body["instructions"]}] if "instructions" in body else []
        items = body["input"]
        if any(tool["type"] == "namespace" for tool in body.get("tools", ())):  # a ChatGPT plan
            assert server.headers["session-id"] == body["prompt_cache_key"], "nothing routes it to its cache"
            assert not re.search("prompt_cache_breakpoint|configuration_update|max_output_tokens", json.dumps(body))
        server.effort = body.get("reasoning", {}).get("effort")
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            kind = "user" if item.get("role") == "user" else item["type"]
            if kind == "configuration_update":
                assert before.get("type") not in ("function_call", kind), "an update in the wrong place"
                server.effort = item["reasoning"]["effort"]
            if kind == "reasoning":
                assert server.issued[item["encrypted_content"]] == body["model"], "another model's reasoning"
                assert server.issued.get(after.get("id")) == item["id"], "reasoning without the item after it"
            elif item.get("id") in server.issued:
                assert before.get("id") == server.issued[item["id"]], "an item without the reasoning before it"
            if kind == "user":
                messages.append({"role": "user", "text": text_of(item["content"])})
            elif kind == "function_call_output":
                messages.append({"role": "tool", "id": item["call_id"], "text": text_of(item["output"])})
            elif kind == "message" or (kind == "function_call" and messages[-1]["role"] != "assistant"):
                messages.append({"role": "assistant", "text": text_of(item.get("content")), "calls": []})
            if kind == "function_call":
                messages[-1]["calls"].append((item["call_id"], item["name"], json.loads(item["arguments"])))
        return messages

    @staticmethod
    def write(step, body, server, usage):
        said = {"type": "message", "role": "assistant", "id": f"msg_{server.attempts}", "phase": "commentary"}
        items = [{**said, "content": [{"type": "output_text", "text": step.text}]}] * bool(step.text)
        items += [
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": given}
            for id, name, given in calls_of(step, server)
        ]
        if step.reasoning:
            id = f"rs_{server.attempts}"
            server.issued |= {items[0]["id"]: id, f"secret-{id}": body["model"]}
            items.insert(0, {"type": "reasoning", "id": id, "summary": [], "encrypted_content": f"secret-{id}"})
        counts = usage and {
            "input_tokens": usage[0],
            "input_tokens_details": {"cached_tokens": usage[1]},
            "output_tokens": usage[2],
        }
        return events(
            {"type": "response.reasoning_summary_text.delta", "delta": step.reasoning},
            *({"type": "response.output_text.delta", "delta": word} for word in words(step)),
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.in_progress"},
            {"type": "response.in_progress"},
            {
                "type": "response.incomplete" if step.finish else "response.completed",
                "response": {"usage": counts, "incomplete_details": {"reason": step.finish}},
            },
        )


class Messages:
    @staticmethod
    def read(body, server):
        messages = [{"role": "system", "text": text_of(body["system"])}] if "system" in body else []
        assert 0 < json.dumps(body).count('"cache_control"') <= 4, "one to four cache marks"
        betas = server.headers.get("anthropic-beta", "")
        assert "fallbacks" not in body or "server-side-fallback-2026-07-01" in betas, "fallbacks need their beta"
        server.effort = body.get("output_config", {}).get("effort")
        for n, turn in enumerate(body["messages"]):
            blocks = turn["content"]
            if turn["role"] == "system":
                assert "mid-conversation-output-config-2026-07-01" in betas, "an effort message needs its beta"
                assert not messages[-1].get("calls"), "an effort message between a call and its result"
                server.effort = turn["output_config"]["effort"]
            results = [block for block in blocks if block["type"] == "tool_result"]
            assert blocks[: len(results)] == results, "the results must come first"
            failed = [part for result in results if result["is_error"] for part in result["content"]]
            assert all(part["type"] == "text" for part in failed), "a failed result may hold only text"
            assert all(block["text"].strip() for block in blocks if block["type"] == "text"), "empty text"
            for block in blocks:
                if block["type"] == "thinking" and server.binds_thinking:
                    bound = sign(
                        body["model"], body.get("system"), body.get("tools"), body["messages"][:n], block["thinking"]
                    )
                    assert block["signature"] == bound, "void thinking"
                elif block["type"] == "tool_result":
                    messages.append({"role": "tool", "id": block["tool_use_id"], "text": text_of(block["content"])})
            calls = [(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
            assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", call[0]) for call in calls), "a bad id"
            if calls or text_of(blocks):
                messages.append({"role": turn["role"], "text": text_of(blocks), "calls": calls})
        return messages

    @staticmethod
    def write(step, body, server, usage):
        signature = sign(body["model"], body.get("system"), body.get("tools"), body["messages"], step.reasoning)
        blocks = [
            ({"type": "thinking", "thinking": ""}, [{"thinking": step.reasoning}, {"signature": signature}])
        ] * bool(step.reasoning)
        blocks += [({"type": "text", "text": ""}, [{"text": word} for word in words(step)])] * bool(step.text)
        blocks += [
            ({"type": "tool_use", "id": id, "name": name, "input": {}}, [{"partial_json": given}])
            for id, name, given in calls_of(step, server)
        ]
        total, cached, output = usage or (0, 0, 0)
        chunks = [
            {
                "type": "message_start",
                "message": {"usage": {"input_tokens": total - cached, "cache_read_input_tokens": cached}},
            }
        ]
        for index, (block, deltas) in enumerate(blocks):
            chunks.append({"type": "content_block_start", "index": index, "content_block": block})
            chunks += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            chunks.append({"type": "content_block_stop", "index": index})
        reason = {"length": "max_tokens", "": "end_turn"}.get(step.finish, step.finish)
        return events(
            *chunks,
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": output}},
            {"type": "message_stop"},
        )


PROTOCOLS = {"/v1/chat/completions": Chat, "/v1/responses": Responses, "/v1/messages": Messages}
