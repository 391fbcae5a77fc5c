"""Replies that end a turn without being an answer."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pleat.transcript.events import Reply

MOST_TRIES = 2  # in a row

_CALL_AS_TEXT = re.compile(r"<tool_call>|<function[= ]|<invoke name=|\[TOOL_CALLS\]|<[|｜]tool.calls?|<\|python_tag\|>")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.S)
_WHOLE_CALL = re.compile(r"""(?:```\w*\s*)?\[?\s*\{\s*"name":\s*"(\w+)",\s*"(?:arguments|parameters)":.*""", re.S)


@dataclass(frozen=True)
class Fault:
    for_model: str
    for_user: str


def find_fault(reply: Reply, tools: Iterable[str]) -> Fault | None:
    """Return why a reply with no calls is no answer, or None if it is one."""
    text = reply.text.strip()
    if not text:
        return Fault(
            "[Your reply had no answer and no tool call. Go on, or give your answer.]",
            "The model keeps ending its turn with no answer. Try again, or try /model.",
        )
    whole_call = _WHOLE_CALL.fullmatch(text)
    if _CALL_AS_TEXT.search(_CODE.sub("", text)) or (whole_call and whole_call[1] in tools):
        return Fault(
            "[You wrote a tool call as text, so nothing ran. Make it again as a real tool call.]",
            "The model writes its tool calls as text, so nothing ran. Turn on the server's tool calling "
            "(llama.cpp: --jinja; vLLM: --tool-call-parser), or try /model.",
        )
    return None
