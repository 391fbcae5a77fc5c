"""The agent's side of a model call: the setup that goes with it, and the reply as an event."""

import asyncio
import contextlib
import dataclasses
import functools
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any

from pleat.compaction import summary, truncate
from pleat.config.providers import traits
from pleat.config.providers.known import PROVIDERS
from pleat.config.schema import ContextCompact, Llm
from pleat.context import tokens
from pleat.context.journal import Journal
from pleat.context.messages import Message, Request
from pleat.errors import TranscriptError
from pleat.masking.secrets import make_valid_unicode
from pleat.models import catalogue, refusals
from pleat.models.errors import ModelError, NoCredit, Overflow, Quirk
from pleat.models.model import Emit, Model
from pleat.transcript.events import Prices, Reply, Setup, Spend, Summary, Usage
from pleat.transcript.live import Delta, Retry, StepStarted
from pleat.turns.requests.sizes import SMALLEST_WINDOW, Sizes
from pleat.turns.requests.streaming import WholeWords
from pleat.turns.requests.system_prompt import SystemPrompt

SUMMARY_RETRIES = 2  # a digest can stand in, so the user is not kept waiting long
SEARCH_FEE = 0.01  # dollars for one search, at both OpenAI and Anthropic
UNCACHED_STEPS = 5  # in a row that should have been cached, before the user is told

_traits_of = functools.lru_cache(8)(traits.find_traits)


class ModelCaller:
    def __init__(self, journal: Journal, model: Model, llm: Llm, settings: ContextCompact) -> None:
        self._journal, self._settings = journal, settings
        self._streamed: list[Delta] = []
        self._last_step: Request | None = None
        self._last_given: tuple[object, ...] = ()  # all that the last setup was made from
        self._asked = 0.0
        self._stream = WholeWords(journal.emit)
        self._cache_key = journal.context.setup.cache_key or secrets.token_hex(8)
        self._sizes: Sizes | None = None  # None until the model has been looked up
        self._window_before_trial: int | None = None  # A smaller request is being tried, for a refusal with no reason.
        self._has_warned_of_cache = False
        self.model = model
        self.llm = llm

    def use(self, model: Model, llm: Llm) -> None:
        """Send the next requests to a model. `llm` may differ from its own settings in the effort."""
        if model is not self.model:
            self._sizes, self._window_before_trial, self._has_warned_of_cache = None, None, False
        self.model, self.llm = model, llm

    def recheck_window(self) -> None:
        """Doubt what was only guessed: a refusal may have been a passing one, or the server down."""
        if sizes := self._sizes:
            sizes.doubt_guess()
            if sizes.info.source == "default":
                sizes.info = dataclasses.replace(sizes.info, expires=0)

    async def set_up(self, prompt: SystemPrompt, tools: tuple[dict[str, Any], ...], refusal_fallback: bool) -> None:
        """Record the prompt, the tools and the model, if they are not what the transcript last said."""
        sizes = await self._look_up_model()
        llm, last = self.llm, self._journal.context.setup
        given = (llm, last, prompt.text, prompt.opening, prompt.branch, tools, refusal_fallback, *vars(sizes).values())
        if given == self._last_given:  # It is so at nearly every step.
            return
        is_same_model = (last.provider, last.model) == (llm.provider, llm.model)
        learnt_quirks = last.quirks if is_same_model else ()
        traits = _traits_of(llm.provider, llm.model, llm.base_url)
        self._revise(
            model=llm.model,
            provider=llm.provider,
            system=prompt.text,
            opening=prompt.opening,
            branch=prompt.branch,
            tools=tools,
            system_tokens=tokens.rough(prompt.text) + tokens.MESSAGE,
            tool_tokens=last.tool_tokens if tools == last.tools else tokens.rough(str(tools)),
            effort=llm.reasoning_effort,
            refusal_fallback=refusal_fallback and llm.provider == "anthropic",
            quirks=tuple(dict.fromkeys([*learnt_quirks, *PROVIDERS[llm.provider].quirks])),
            cache_key=self._cache_key,
            recorded_traits=traits,
            cache_seconds=traits.cache_seconds,
            prices=sizes.info.prices,
            **sizes.describe(llm, traits, self._settings),
        )
        self._last_given = given

    async def _look_up_model(self) -> Sizes:
        """Return the model's sizes. Ask for them the first time, and again once what was said of it has expired."""
        if not self._sizes:
            info = await self.model.info()
            self._sizes = Sizes(info, info.window)
        elif self._sizes.info.expires <= time.time():
            was_corrected = self._sizes.window != self._sizes.info.window
            self._sizes.info = await self.model.info()
            if not was_corrected:
                self._sizes.window = self._sizes.info.window
        return self._sizes

    @property
    def _known_sizes(self) -> Sizes:
        assert self._sizes, "set_up comes before any request"
        return self._sizes

    def _revise_sizes(self) -> None:
        self._revise(**self._known_sizes.describe(self.llm, self._journal.context.setup.traits, self._settings))

    async def step(self, subjects: Mapping[str, str], retries: int | None = None) -> Reply:
        """Ask for the next step and record it. If the user breaks in, what has come so far is kept.

        `subjects` names the argument that each tool declares its calls to be about.
        The transcript has secrets masked. The reply that is returned has its calls as the model wrote them.
        """
        self._journal.emit(StepStarted(self._journal.context.tokens))
        self._streamed.clear()
        self._asked = round(self._journal.clock(), 3)
        try:
            reply = await self._ask_or_try_smaller(retries)
        except BaseException:
            self._stream.flush()
            text, reasoning = ("".join(getattr(d, part) for d in self._streamed) for part in ("text", "reasoning"))
            if text or reasoning:
                self._record(Reply(text=text, reasoning=reasoning, ending="interrupted", usage=Usage(estimated=True)))
            raise
        self._stream.flush()
        if self._was_truncated(reply):
            self._known_sizes.window = max(reply.usage.input, SMALLEST_WINDOW)
            raise Overflow("The server dropped the oldest messages without saying so.")
        calls = (call.model_copy(update={"about": subjects.get(call.name, "")}) for call in reply.calls)
        saved = self._record(reply.model_copy(update={"calls": () if reply.ending == "refused" else tuple(calls)}))
        if reply.ending == "refused":
            raise ModelError("The model, or the provider's filter, refused to go on. Reword it, /undo, or try /model.")
        if reply.ending == "length":
            self._known_sizes.raised_cap = self._journal.context.output_cap * 2
        self._warn_if_uncached()
        return saved

    async def _ask_or_try_smaller(self, retries: int | None) -> Reply:
        """Ask for a step. An unexplained refusal of the largest request so far is raised as an overflow, once.

        No list of the providers' overflow messages is whole.
        """
        context, window, self._window_before_trial = self._journal.context, self._window_before_trial, None
        try:
            return await self._ask(self._step_request, self._on_event, retries)
        except ModelError as error:
            if type(error) is not ModelError or error.advice or error.status not in (400, 422):
                raise
            if window:
                self._known_sizes.window, self._known_sizes.is_guess = window, False
                self._revise_sizes()
                raise
            answered = [step.usage.input for step in self._journal.usage.steps]
            if not answered or context.tokens <= max(*answered, SMALLEST_WINDOW * 4):
                raise
            self._window_before_trial = context.setup.window
            raise Overflow(f"That is a guess, as the server said only: {error}", error.status) from error

    def _warn_if_uncached(self) -> None:
        setup, steps = self._journal.context.setup, self._journal.usage.steps[-UNCACHED_STEPS - 1 :]
        if self._has_warned_of_cache or not setup.traits.should_cache or len(steps) <= UNCACHED_STEPS:
            return
        usages = [step.usage for step in steps]
        if all(usage.input > 4096 and not usage.cached and not usage.estimated for usage in usages):
            self._has_warned_of_cache = True
            self._journal.warn(
                f"Nothing was cached in the last {UNCACHED_STEPS} steps, though {setup.model} should cache. "
                "Each step may cost ten times as much. `pleat doctor` checks the caching."
            )

    async def warm(self) -> None:
        """Send the last step's request again, so that its entry in the cache lives on."""
        if request := self._last_step:
            asked = self._journal.clock()
            reply = await self.model.ask(request.for_warming(), _ignore, retries=0)
            usage = _completed(reply.usage, self._journal.context.tokens, 0, request.setup.prices)
            self._journal.record(Spend(usage=usage, warms=True, asked=asked))

    async def summarise(self, question: Summary) -> Reply:
        """Ask for a summary, and record the request with its answer and its cost."""
        context, question = self._journal.context, self._journal.masked(question)

        def request() -> Request:
            nonlocal question
            question = question.model_copy(update={"asked_at": context.branch[-1].id})
            return summary.build_request(question, context)

        emit = _ignore if summary.IN_BACKGROUND.get() else self._retries_only
        sent = tokens.count(question.prompt) + (0 if question.before is None else context.tokens)
        try:
            reply = await self._ask(request, emit, SUMMARY_RETRIES)
        except asyncio.CancelledError:  # The server has read the request, and bills it.
            usage = Usage(input=sent, cached=sent - tokens.count(question.prompt), estimated=True)
            prices = context.setup.prices
            with contextlib.suppress(TranscriptError):
                self._journal.record(Spend(usage=usage.model_copy(update={"cost": prices and prices.of(usage)})))
            raise
        except Overflow as overflow:
            if overflow.window and question.model == self.llm.model:
                self.learn_window(overflow)
            raise summary.TooLong(overflow.window) from overflow
        usage = _completed(reply.usage, sent, tokens.count(reply.text), await self._prices(question.model))
        self._journal.record(question.model_copy(update={"text": reply.text, "usage": usage}))
        return reply

    async def ask_on_the_side(self, question: str) -> str:
        """Ask a question after the whole conversation, so that its cache is used. Only the cost is recorded."""
        journal, question = self._journal, self._journal.mask(question, said=True)
        reply = await self._ask(lambda: journal.context.request(then=question), _ignore, retries=1)
        usage = _completed(reply.usage, journal.context.tokens, tokens.count(reply.text), journal.context.setup.prices)
        journal.record(Spend(usage=usage))
        return reply.text

    async def consult(self, system: str, question: str) -> str:
        """Ask the fast model one small thing."""
        mask = self._journal.mask
        return (await self._ask_apart(mask(system), [Message("user", mask(question))], with_search=False)).text

    async def ask_with_search(self, system: str, messages: list[Message]) -> Reply:
        return await self._ask_apart(system, messages, with_search=True)

    async def _ask_apart(self, system: str, messages: list[Message], with_search: bool) -> Reply:
        """Send a request beside the conversation to the fast model. Only its cost is recorded."""
        journal, name = self._journal, self.llm.fast_model or self.llm.model
        traits = _traits_of(self.llm.provider, name, self.llm.base_url)
        parts = {"model": name, "system": system, "tools": (), "effort": None, "recorded_traits": traits}
        request = Request(journal.context.setup.model_copy(update=parts), messages, with_search=with_search)
        reply = await self.model.ask(request, self._retries_only, retries=1)
        sent = tokens.count(system + messages[0].text)
        usage = _completed(reply.usage, sent, tokens.count(reply.text), await self._prices(name))
        if usage.cost is not None and reply.usage.cost is None:  # A cost that the server states has the fee in it.
            fee = SEARCH_FEE * reply.native.get("web", {}).get("searches", 0)
            usage = usage.model_copy(update={"cost": usage.cost + fee})
        journal.record(Spend(usage=usage))
        return reply

    async def _prices(self, model: str) -> Prices | None:
        prices = self._journal.context.setup.prices
        if model == self.llm.model:
            return prices
        return await catalogue.listed_prices(self.llm.model_copy(update={"model": model})) or prices

    def learn_window(self, overflow: Overflow) -> None:
        """Make the next request smaller, after one was too long."""
        context, sizes = self._journal.context, self._known_sizes
        names_the_same_window = overflow.window == context.setup.window
        if names_the_same_window and context.output_cap > context.setup.max_output and not sizes.most_output:
            sizes.most_output = context.setup.max_output  # This server counts the cap, and that was what did not fit.
        else:
            sizes.learn_from(overflow, self.llm, context)
        self._revise_sizes()
        self._journal.warn(
            f"The request was too long, so the window is now taken as {sizes.window:,} tokens. {overflow}"
        )

    def _step_request(self) -> Request:
        self._last_step = self._journal.context.request()
        return self._last_step

    async def _ask(self, request: Callable[[], Request], emit: Emit, retries: int | None = None) -> Reply:
        """Send a request. If the server refuses a part of it, remember that and send it again without."""
        context = self._journal.context
        while True:
            quirks = context.setup.quirks
            try:
                return await self.model.ask(request(), emit, retries)
            except Quirk as quirk:
                if context.setup.quirks != quirks:
                    continue  # A request that ran beside this one has just learnt the same.
                if quirk.name == "output_cap":
                    self._lower_cap(quirk, request().setup.max_output)
                    continue
                if not (remedy := refusals.find_remedy(quirk, context)):
                    raise
                self._revise(**remedy.changes)
                if remedy.notice:
                    self._journal.warn(remedy.notice)

    def _lower_cap(self, quirk: Quirk, refused: int) -> None:
        """Keep to a lower output cap from now on. Raise the refusal if the cap is the user's, or can go no lower."""
        lower = refusals.find_lower_cap(quirk, refused, self._journal.context.setup.max_output)
        if self.llm.max_completion_tokens or not lower or refused != self._journal.context.output_cap:
            raise NoCredit(str(quirk), quirk.status) if quirk.status == 402 else quirk
        self._known_sizes.most_output = lower
        self._revise_sizes()

    def _on_event(self, event: Delta | Retry) -> None:
        if isinstance(event, Delta):
            self._streamed.append(event)
            self._stream.add(event)
        else:
            self._stream.flush()
            self._streamed.clear()
            self._retries_only(event)

    def _retries_only(self, event: Delta | Retry) -> None:
        if isinstance(event, Retry):
            self._journal.emit(event)

    def _record(self, reply: Reply) -> Reply:
        journal, context = self._journal, self._journal.context
        taken = {call.id for item in context.items.values() for call in item.message.calls}
        calls = []
        for call in reply.calls:
            id = call.id if call.id and call.id not in taken else secrets.token_hex(5)[:9]
            taken.add(id)
            calls.append(call.model_copy(update={"id": id, "arguments": make_valid_unicode(call.arguments)}))
        masked = {
            part: journal.secrets.mask_as_known(getattr(reply, part), said=True) for part in ("text", "reasoning")
        }
        reply = truncate.measure_reply(reply.model_copy(update={"calls": tuple(calls), **masked}))
        usage = _completed(reply.usage, context.tokens, reply.tokens, context.setup.prices)
        saved = journal.record(reply.model_copy(update={"usage": usage, "asked": self._asked}))
        return saved.model_copy(update={"calls": reply.calls})

    def _was_truncated(self, reply: Reply) -> bool:
        """Return whether the server counted far less than it was sent, as Ollama does when it drops messages."""
        context, counted = self._journal.context, reply.usage.input
        provider = PROVIDERS[context.setup.provider]
        hosted = provider.key_variable or provider.cloud
        if hosted or counted < SMALLEST_WINDOW * 0.6 or counted > (context.fixed + context.estimate) * 0.75:
            return False
        # Our estimate errs high on purpose. Count again at the least, by bytes and then by tokens.
        messages = (item.message for item in context.items.values())
        text = context.setup.system + "".join(m.text + "".join(call.arguments for call in m.calls) for m in messages)
        of_text = (counted - 0.5 * context.setup.tool_tokens) / 0.8
        return of_text < len(text.encode()) / 4 and of_text < tokens.encoded(text)

    def _revise(self, **parts: Any) -> None:
        last: Setup = self._journal.context.setup
        is_same = all(getattr(last, name) == value for name, value in parts.items())
        if not is_same and (setup := self._journal.masked(last.model_copy(update=parts))) != last:
            self._journal.record(setup)


def _ignore(event: Delta | Retry) -> None:
    """Nobody is waiting for this request."""


def _completed(usage: Usage, sent: int, received: int, prices: Prices | None) -> Usage:
    """Return a usage with our own counts where the server gave none, and its cost where the price is known."""
    if usage.estimated:
        usage = Usage(input=sent, output=received, estimated=True)
    return usage.model_copy(update={"cost": prices.of(usage)}) if prices and usage.cost is None else usage
