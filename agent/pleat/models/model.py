"""What a session needs from a model. `ApiModel` asks a server, and `ScriptedModel` plays a script."""

from collections.abc import Callable

from pleat.config.providers.known import GENERIC
from pleat.config.schema import Llm
from pleat.context.messages import Request
from pleat.models.catalogue import DEFAULT_WINDOW, ModelInfo
from pleat.transcript.events import Reply
from pleat.transcript.live import Delta, Retry

Emit = Callable[[Delta | Retry], None]


class Model:
    """A model of your own needs only `ask`."""

    def __init__(self, llm: Llm | None = None) -> None:
        llm = llm or Llm(model=type(self).__name__)
        self.llm = llm.model_copy(update={"provider": GENERIC}) if llm.provider == "auto" else llm

    async def ask(self, request: Request, emit: Emit, retries: int | None = None) -> Reply:
        """Return a whole reply, and pass its pieces to `emit` as they come."""
        raise NotImplementedError

    async def info(self) -> ModelInfo:
        window = self.llm.context_window or DEFAULT_WINDOW
        return ModelInfo(window, "settings", None, window)

    async def connect(self) -> None:
        """Do slow preparations ahead of the first request."""

    async def close(self) -> None:
        """Release what `connect` took."""
