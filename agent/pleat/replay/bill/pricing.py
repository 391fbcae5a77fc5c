"""One recording's bill, and three steps from it to Pleat's. Each step changes one thing."""

import asyncio
import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pleat.config.providers import traits
from pleat.config.providers.known import GENERIC
from pleat.config.schema import ContextCompact, Llm
from pleat.context import tokens
from pleat.errors import UsageError
from pleat.models import catalogue
from pleat.replay import simulate
from pleat.replay.bill.calibration import Calibrated, calibrate
from pleat.replay.importers import recording
from pleat.replay.importers.charges import Charge
from pleat.replay.importers.recording import Recording
from pleat.transcript.events import Prices, Reply, Usage
from pleat_tools.support.text import one_line, plural

HOUR_PRICE = 2  # of a token that Claude caches for an hour, in input tokens
SMALLEST_WINDOW = 200_000
COMPACTED = 0.8  # A request that is under this share of the last one follows the other agent's own compaction.


@dataclass(frozen=True)
class Step:
    """The four amounts are dollars."""

    key: str
    billed: float  # by the recording's own usage
    by_the_rules: float  # the same contexts, under the cache rules that the simulation goes by
    compacted: float  # and with Pleat's compaction, summaries and look-ups, in place of the other agent's
    with_pleat: float  # and with Pleat's prompt
    recorded_size: int = 0  # It is 0 for a request that could not be simulated, and so counts as it was billed.
    simulated_size: int = 0
    is_look_up: bool = False  # A look-up came before it.


@dataclass(frozen=True)
class SessionBill:
    path: Path
    steps: tuple[Step, ...] = ()
    models: frozenset[str] = frozenset()
    damaged_lines: int = 0
    fault: str = ""  # what was skipped and why, if that is worth telling


def price_file(path: Path, settings: ContextCompact) -> SessionBill:
    """Return the bill of a session file. One that cannot be priced has no steps, and may name its fault."""
    try:
        with tokens.by_bytes():  # The calibration corrects any estimate, so the quick one will do.
            found = recording.load(path, masks=False)
            return _price_recording(path, found, settings) if found.charges else SessionBill(path)
    except recording.Empty:
        return SessionBill(path)
    except UsageError as error:
        return SessionBill(path, fault=str(error))
    except Exception as error:  # These are other programs' files, and one of them must not end the count.
        return SessionBill(path, fault=f"{path} could not be read: {one_line(repr(error), 100)}")


def _price_recording(path: Path, found: Recording, settings: ContextCompact) -> SessionBill:
    """Simulate a recording under Pleat, and return its bill. Requests to unpriced models are left out."""
    charges = list(itertools.chain(*found.charges.values(), found.other_charges))
    model = Counter(charge.model for charge in charges).most_common(1)[0][0]
    if not (prices := _look_up_prices(model)):
        return SessionBill(path, fault=f"{path} was made with {model or 'a model'}, whose price is not known.")
    calibrated, score = calibrate(found), simulate.Score()
    window = max(SMALLEST_WINDOW, *(charge.usage.input for charge in charges))
    run = simulate.Run(settings, round(window / calibrated.scale), score)
    asyncio.run(run.play(calibrated.events, model, prices))
    amounts = {
        charge.key: _price_charge(charge, _look_up_prices(charge.model) or prices) for charge in found.other_charges
    }
    others = (Step(key, amount, amount, amount, amount) for key, amount in amounts.items())
    unpriced = {charge.key: charge.model for charge in charges if not _look_up_prices(charge.model)}
    steps = tuple(
        step for step in (*_price_steps(found, calibrated, score, model, prices), *others) if step.key not in unpriced
    )
    fault = f"{plural(len(unpriced), 'request')} in {path}, to a model whose price is not known." if unpriced else ""
    models = frozenset(charge.model for charge in charges if charge.key not in unpriced)
    return SessionBill(path, steps, models, found.skipped, fault)


def _price_steps(
    found: Recording, calibrated: Calibrated, score: simulate.Score, model: str, usual: Prices
) -> Iterator[Step]:
    """Yield the four amounts for each reply that was charged. `usual` prices a model that is not listed."""
    for_an_hour = any(charge.written_for_an_hour for each in found.charges.values() for charge in each)
    lifetime = 3600 if for_an_hour else traits.find_traits(GENERIC, model).cache_seconds
    scale, prompt, history = calibrated.scale, calibrated.prompt, calibrated.history
    last_size, last_time = 0, 0.0
    for reply in (event for event in found.events if isinstance(event, Reply) and event.id in found.charges):
        charges, requests = found.charges[reply.id], score.requests[reply.id]
        real, prices = charges[-1].usage, _look_up_prices(charges[-1].model) or usual
        is_warm = bool(last_size) and reply.time - last_time <= lifetime
        has_compacted = real.input < last_size * COMPACTED
        cached = 0
        if is_warm:
            cached = min(prompt if has_compacted else last_size, real.input)
        if has_compacted:
            history = 0  # Pleat cannot fold what it is not shown, so it carries that as long.
        last_size, last_time = real.input, reply.time

        ruled = Usage(input=real.input, cached=cached, written=real.input - cached, output=real.output)
        written_for_an_hour = ruled.written if for_an_hour else 0
        answer = prices.of(Usage(output=real.output))
        extra_prompt = max(prompt - scale * simulate.PROMPT_TOKENS, 0)
        with_prompt = (usage for usage in requests.usages if not usage.output)
        carrying = sum(prices.cached if usage.cached else max(prices.written, prices.input) for usage in with_prompt)
        with_pleat = answer + scale * sum(prices.of(usage) for usage in requests.usages) + history * carrying / 1e6
        yield Step(
            key=charges[-1].key,
            billed=sum(_price_charge(charge, _look_up_prices(charge.model) or usual) for charge in charges),
            by_the_rules=_price_charge(Charge("", ruled, written_for_an_hour=written_for_an_hour), prices),
            compacted=with_pleat + extra_prompt * carrying / 1e6,
            with_pleat=with_pleat,
            recorded_size=real.input,
            simulated_size=round(requests.usages[-1].input * scale) + history,
            is_look_up=requests.has_look_up,
        )


def _price_charge(charge: Charge, prices: Prices) -> float:
    """Return a charge in dollars, with the surcharge for tokens that were cached for an hour."""
    return prices.of(charge.usage) + charge.written_for_an_hour * (HOUR_PRICE * prices.input - prices.written) / 1e6


@functools.cache
def _look_up_prices(model: str) -> Prices | None:
    return catalogue.listed(Llm(provider=GENERIC, model=model))[1]
