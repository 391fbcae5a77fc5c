"""One request to a model: the SDK, the stream and the retries."""

import asyncio
import json
import logging
import random
from typing import Any
from urllib.parse import urlsplit

from pydantic_core import to_json

from pleat.config.providers.known import PROVIDERS
from pleat.config.schema import Llm
from pleat.context.messages import Request
from pleat.errors import PleatError, UsageError
from pleat.models import catalogue
from pleat.models.catalogue import ModelInfo
from pleat.models.errors import ModelError, Overflow, Transient, Unfinished, classify
from pleat.models.model import Emit, Model
from pleat.models.protocols import anthropic_messages, chat, responses
from pleat.models.protocols.wire import Draft, Json
from pleat.models.sdk import open_client
from pleat.models.web_results import WebResults
from pleat.transcript.events import Reply
from pleat.transcript.live import Delta, Retry
from pleat_tools.support.text import one_line

PROTOCOLS = {"chat": chat, "responses": responses, "messages": anthropic_messages}
LONGEST_WAIT = 900  # seconds that a server may ask for
LONGEST_HURRIED_WAIT = 20  # The caller has asked for few retries, as it has another way to go on.


def build_body(request: Request) -> Json:
    body: Json = PROTOCOLS[request.setup.protocol].body(request)
    if request.with_search:
        body["tools"] = [PROVIDERS[request.setup.provider].search_tool]
    return body


class ApiModel(Model):
    def __init__(self, llm: Llm) -> None:
        super().__init__(llm)
        self._sdk: Any = None
        self._client: Any = None
        self._connecting = asyncio.Lock()
        self._reached = False  # a server that has never answered is probably not there

    async def info(self) -> ModelInfo:
        if not self.llm.is_complete:
            missing = "server" if self.llm.model else "model"
            raise UsageError(f"No {missing} is set. Set llm.model and llm.base_url.")
        return await catalogue.info(self.llm)

    async def connect(self) -> None:
        async with self._connecting:
            if not self._client:
                self._sdk, self._client = await asyncio.to_thread(open_client, self.llm)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

    async def ask(self, request: Request, emit: Emit, retries: int | None = None) -> Reply:
        """Return a whole reply, after as many retries as it takes. Nothing of an attempt that broke is kept."""
        await self.connect()
        try:
            return await self._attempt_until_done(request, emit, retries)
        except ModelError as error:
            error.args = (f"{str(error).rstrip('.')}. {self._advice(error, request.setup.model)}".strip(),)
            raise

    async def _attempt_until_done(self, request: Request, emit: Emit, retries: int | None) -> Reply:
        """Send a request again after each passing failure, until the retries run out or the wait is too long."""
        limit = self.llm.max_retries if retries is None else min(retries, self.llm.max_retries)
        longest_wait = LONGEST_WAIT if retries is None else LONGEST_HURRIED_WAIT
        failures = 0
        while True:
            try:
                return await self._attempt(request, emit)
            except Transient as error:
                failures += 1
                is_doubtful = not self._reached or isinstance(error, Unfinished)
                if failures > (min(limit, 2) if is_doubtful else limit) or (error.wait or 0) > longest_wait:
                    raise
                seconds = _choose_backoff(failures) if error.wait is None else error.wait
                emit(Retry(f"Retry {failures} of {limit}: {error}", seconds))
            await asyncio.sleep(seconds)

    async def _attempt(self, request: Request, emit: Emit) -> Reply:
        """Send a request once, and return its reply or raise what went wrong as a ModelError."""
        protocol = PROTOCOLS[request.setup.protocol]
        draft: Draft = protocol.Reader()
        chunks, body, found = 0, build_body(request), WebResults()
        try:
            # The untyped call: the typed one spends 40 ms on every 500 messages, checking what we built.
            # A cloud's client moves the model's name into the path, so it must be given the body unencoded.
            # Any other is given the whole address, which it would otherwise put together again for each request.
            is_a_cloud = PROVIDERS[self.llm.provider].cloud
            stream = await self._client.post(
                protocol.PATH if is_a_cloud else str(self._client.base_url).rstrip("/") + protocol.PATH,
                **({"body": body} if is_a_cloud else {"content": to_json(body)}),
                options={"headers": protocol.headers(request)},
                cast_to=object,
                stream=True,
                stream_cls=self._sdk.AsyncStream[object],
            )
            self._reached = True
            async with stream:
                if "stream" not in (kind := stream.response.headers.get("content-type", "")):
                    self._refuse_other_page(kind, (await stream.response.aread()).decode(errors="replace"))
                async for chunk in stream:
                    chunks += 1
                    if request.with_search:
                        found.feed(chunk)
                    if (delta := draft.feed(chunk)) != Delta():
                        emit(delta)
        except Exception as error:
            if translated := self._translate(error, has_begun=chunks > 0):
                raise translated from error
            raise
        self._check_ending(draft, chunks)
        if request.with_search:
            draft.native["web"] = found.as_json()
        return draft.reply(request.setup)

    def _translate(self, error: Exception, has_begun: bool) -> ModelError | None:
        """Return the ModelError for an exception of the SDK or of a stream's reader, or None if it is neither."""
        sdk, provider = self._sdk, self.llm.provider
        if isinstance(error, sdk.APIStatusError):
            self._reached = True
            status = error.status_code if error.status_code != 200 else None
            text = error.body if isinstance(error.body, str) else json.dumps(error.body or "")
            return classify(status, text, error.response.headers, provider)
        if isinstance(error, sdk.APITimeoutError):
            return Transient(f"{self._host} was silent for {self.llm.timeout_seconds:g} s")
        if isinstance(error, (sdk.APIConnectionError, *_transport_errors())):
            return Transient(f"{'Lost' if has_begun else 'Cannot reach'} {self._host}")
        if isinstance(error, sdk.APIError):
            return classify(None, json.dumps(error.body or error.message), provider=provider)
        if isinstance(error, ValueError | LookupError | TypeError | AttributeError):
            logging.getLogger(__name__).exception("A stream could not be read.")
            return Transient(f"{self._host} sent a broken stream ({error!r:.120})")
        if provider in ("azure", "bedrock", "vertex") and not isinstance(error, PleatError):
            # Each cloud's library for credentials has errors of its own.
            return ModelError(f"No credentials for {provider}: {one_line(str(error), 300)}")
        return None

    def _check_ending(self, draft: Draft, chunks: int) -> None:
        """Raise unless the stream has ended as a reply should."""
        if not chunks and self.llm.provider == "lm-studio":
            raise Overflow("LM Studio sent an empty reply, as it does when a request is too long")
        if draft.stop_reason is None:
            raise Transient("The stream stopped before the reply's end")
        if draft.ending is None:
            raise Unfinished(f"The reply stopped for the reason {one_line(str(draft.stop_reason), 60)!r}")

    def _refuse_other_page(self, kind: str, text: str) -> None:
        """Raise for a 200 that is a web page or a plain JSON error. To the SDK it would be an empty stream."""
        if not text.lstrip().startswith(("data:", "event:", ":")) and text.strip():
            error = classify(None, text, provider=self.llm.provider)
            if '"error"' not in text:
                raise ModelError(f"{self._host} answered with {kind or 'something'}, not a stream", 404)
            raise error

    @property
    def _host(self) -> str:
        return urlsplit(self.llm.base_url).netloc.rpartition("@")[2] or self.llm.provider

    def _advice(self, error: ModelError, model: str) -> str:
        said = str(error).lower()
        if error.advice:
            return error.advice
        if error.status in (401, 403) and self.llm.provider == "chatgpt":
            return "Run `pleat login` again."
        if error.status in (401, 403) and PROVIDERS[self.llm.provider].cloud:
            return "Check your cloud credentials, the region, and that this model is enabled for your account."
        if error.status in (401, 403):
            if not self.llm.api_key:
                return "No key was sent: set llm.api_key beside llm.base_url."
            return f"Check llm.api_key. If {model} comes from a profile, check that profile's api_key."
        if (
            error.status in (400, 404, 422)
            and "model" in said
            and any(w in said for w in ("not", "invalid", "unknown"))
        ):
            return f"Check the model's name ({model}); `pleat doctor` lists the server's."
        if error.status == 404:
            return "Check llm.base_url: it is used as given, and most servers need /v1 at its end."
        if error.status in (400, 422) and not isinstance(error, Overflow):
            return "If something in the conversation is the cause, try /compact or /undo, or another /model."
        return "Check llm.base_url, and that the server is running." if said.startswith("cannot reach") else ""


def _choose_backoff(failures: int) -> float:
    """Return the seconds to wait: they double from a half to 30, with some jitter."""
    return min(0.5 * 2.0 ** min(failures - 1, 10), 30) + random.uniform(0, 0.25)


def _transport_errors() -> tuple[type[Exception], ...]:
    import httpx2

    return (httpx2.HTTPError,)
