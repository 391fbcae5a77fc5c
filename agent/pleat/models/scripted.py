"""A model that plays a script, to test tools with no server."""

import json
from typing import Any

from pleat.context.messages import Request
from pleat.errors import PleatError
from pleat.models.model import Emit, Model
from pleat.transcript.events import Call, Reply, Usage
from pleat.transcript.live import Delta


class ScriptedModel(Model):
    """Each reply is either a text, which ends the turn, or a tool's name with its arguments."""

    def __init__(self, *replies: str | tuple[str, dict[str, Any]]) -> None:
        super().__init__()
        self._replies = list(replies)
        self.requests: list[Request] = []

    async def ask(self, request: Request, emit: Emit, retries: int | None = None) -> Reply:
        self.requests.append(request)
        if not self._replies:
            raise PleatError("The script has no reply left.")
        reply = self._replies.pop(0)
        if isinstance(reply, str):
            emit(Delta(reply))
            return Reply(text=reply, usage=Usage(estimated=True))
        name, arguments = reply
        return Reply(calls=(Call(id="", name=name, arguments=json.dumps(arguments)),), usage=Usage(estimated=True))
