"""Windows, prices and lists of models: from the server, from genai-prices, or as learnt before."""

import asyncio
import contextlib
import datetime
import math
import re
import time
from dataclasses import dataclass
from typing import Any

from pleat.config import paths
from pleat.config.providers.known import GENERIC, PROVIDERS, find_provider_at
from pleat.config.proxies import build_http_options
from pleat.config.schema import Llm
from pleat.models import chatgpt
from pleat.transcript.events import Prices

DEFAULT_WINDOW = 128_000
OLLAMA_WINDOW = 4096  # Ollama drops what does not fit in silence, so its smallest default is the safe guess.
_LIFE = 7 * 86400  # seconds that a looked-up or learnt figure is trusted
_WINDOW_FIELDS = (
    "top_provider.context_length", "meta.n_ctx", "max_model_len", "max_input_tokens", "max_context_length",
    "context_window", "context_length", "inputTokenLimit", "loaded_instances.0.config.context_length",
)  # fmt: skip
_OUTPUT_FIELDS = {"anthropic": "max_tokens", "openrouter": "top_provider.max_completion_tokens"}


@dataclass(frozen=True)
class ModelInfo:
    window: int
    source: str
    prices: Prices | None
    stated: int  # the window before any refusal corrected it
    most_output: int | None = None  # the highest cap on a reply, if the server says
    expires: float = math.inf  # The prices depend on the time of day, and hold until then.


async def info(llm: Llm) -> ModelInfo:
    """Return a model's sizes and prices. The settings come first, then the server, the catalogue and a default."""
    entry = await asyncio.to_thread(_find_in_catalogue, llm)
    prices = Prices(**entry["prices"]) if "prices" in entry else None
    if PROVIDERS[llm.provider].is_subscription:
        prices = None  # A plan is not paid by the token.
    if given := llm.prices:
        cached, written = (given.input if price is None else price for price in (given.cached_input, given.cache_write))
        prices = Prices(input=given.input, cached=cached, written=written, output=given.output)
    served = None if llm.context_window else await _served_window(llm)
    options = {
        "settings": llm.context_window,
        "server": _for_input(llm.model, served),
        "catalogue": _for_input(llm.model, entry.get("window")),
        "default": OLLAMA_WINDOW if llm.provider == "ollama" else DEFAULT_WINDOW,
    }
    source, stated = next((name, window) for name, window in options.items() if window)
    learnt = _recall(_window_key(llm, stated))
    most_output = None if llm.max_completion_tokens else await _find_most_output(llm)
    source = "an earlier refusal" if learnt else source
    return ModelInfo(learnt or stated, source, prices, stated, most_output, entry.get("expires", math.inf))


def is_hosted(llm: Llm) -> bool:
    """Return whether a model runs at a provider's, and not on the user's own machine."""
    return not _is_local(llm) if llm.provider == GENERIC else not PROVIDERS[llm.provider].local


async def _find_most_output(llm: Llm) -> int | None:
    """Return the highest output cap that a provider's list of models gives for one. Most lists give none."""
    if not (path := _OUTPUT_FIELDS.get(llm.provider)):
        return None
    key = f"output {llm.base_url} {llm.model}"
    if not (most := _recall(key)):
        most = next((_field(entry, path) for entry in await models(llm, 3) or () if entry["id"] == llm.model), None)
        if isinstance(most, int):
            _remember(key, most)
    return most if isinstance(most, int) else None


def _for_input(model: str, window: int | None) -> int | None:
    """Return the part of a window that input may use. Since GPT-5, OpenAI's figure includes the longest reply."""
    includes_reply = (window or 0) >= 400_000 and re.search(r"(^|/)gpt-([5-9]|\d\d)", model)
    return window - 128_000 if window and includes_reply else window


async def listed_prices(llm: Llm) -> Prices | None:
    return (await asyncio.to_thread(listed, llm))[1]


def learn_window(llm: Llm, stated: int, window: int) -> None:
    """Remember the window that a refusal named, for as long as the server and the settings state the same one."""
    _remember(_window_key(llm, stated), window)


async def models(llm: Llm, timeout: float = 5) -> list[dict[str, Any]] | None:
    """Return the models that the server offers, or None if it does not say."""
    if llm.provider == "chatgpt":
        return await asyncio.to_thread(chatgpt.models)
    if llm.provider == "azure" or PROVIDERS[llm.provider].cloud:
        return None
    root, mark, query = llm.base_url.partition("?")
    root = root.rstrip("/")
    if PROVIDERS[llm.provider].protocol == "messages":
        root = root.removesuffix("/v1") + "/v1"
        mark, query = "?", f"{query}&limit=1000".lstrip("&")  # By default it lists only 20.
    served = await _get(llm, f"{root}/models{mark}{query}", timeout)
    entries = served.get("data") if isinstance(served, dict) else served
    return [e for e in entries if isinstance(e, dict) and "id" in e] if isinstance(entries, list) else None


async def _served_window(llm: Llm) -> int | None:
    if find_provider_at(llm.base_url) == "openai" or llm.provider == "chatgpt" or not llm.base_url:
        return None  # its list names no windows
    root = llm.base_url.rstrip("/").removesuffix("/openai").removesuffix("/v1")
    own_lists = {"ollama": "/api/ps", "lm-studio": "/api/v1/models", "gemini": "/models?pageSize=1000"}
    entries = [] if llm.provider in own_lists else await models(llm, 3) or []
    paths = [
        path for name, path in own_lists.items() if llm.provider == name or (llm.provider == GENERIC and _is_local(llm))
    ]
    if window := _window_in(entries if len(entries) != 1 else [{**entries[0], "id": llm.model}], llm.model):
        return window
    for path in paths:
        loaded = _field(await _get(llm, root + path, 3), "models")
        if path == own_lists["ollama"] and isinstance(loaded, list) and not _window_in(loaded, llm.model):
            # Ollama knows a model's window only once it is loaded, which a request with no prompt does.
            await _get(llm, f"{root}/api/generate", llm.timeout_seconds, {"model": llm.model})
            loaded = _field(await _get(llm, root + path, 3), "models")
        if window := _window_in(loaded or [], llm.model):
            return window
    props = await _get(llm, f"{root}/props", 3) if _is_local(llm) else None
    window = _field(props, "default_generation_settings.n_ctx")
    return window if isinstance(window, int) else None


def _is_local(llm: Llm) -> bool:
    return PROVIDERS[llm.provider].local or any(f"//{host}" in llm.base_url for host in ("127.", "localhost", "[::1]"))


def _window_in(entries: list[Any], model: str) -> int | None:
    for entry in entries:
        names = {
            str(_field(entry, key)).removeprefix("models/").removesuffix(":latest") for key in ("id", "name", "key")
        }
        if model.removeprefix("models/").removesuffix(":latest") in names:
            # LM Studio lists the most that a model could take beside what it was loaded with.
            found = (_field(entry, path) for path in _WINDOW_FIELDS)
            return min((window for window in found if isinstance(window, int) and window > 0), default=None)
    return None


def _field(value: Any, path: str) -> Any:
    with contextlib.suppress(LookupError, TypeError):
        for step in path.split("."):
            value = value[int(step) if step.isdigit() else step]
        return value
    return None


async def _get(llm: Llm, address: str, timeout: float, posted: dict[str, str] | None = None) -> Any:
    import httpx2

    headers = {"Authorization": f"Bearer {llm.api_key}"} if llm.api_key else {}
    if llm.provider == "anthropic":
        headers["anthropic-version"] = "2023-06-01"
    elif llm.provider == "gemini" and "/openai/" not in address:
        headers = {"x-goog-api-key": llm.api_key}
    with contextlib.suppress(httpx2.HTTPError, httpx2.InvalidURL, ValueError):
        async with httpx2.AsyncClient(timeout=timeout, headers=headers, **build_http_options(address)) as client:
            return (await client.request("POST" if posted else "GET", address, json=posted)).raise_for_status().json()
    return None


def listed(llm: Llm) -> tuple[int | None, Prices | None]:
    """Return a model's window and its present prices, as far as genai-prices has them."""
    entry = _find_in_catalogue(llm)
    return entry.get("window"), Prices(**entry["prices"]) if "prices" in entry else None


def _find_in_catalogue(llm: Llm) -> dict[str, Any]:
    """Return what genai-prices says of a model. It takes half a second to import, so its answers are kept."""
    provider = PROVIDERS[llm.provider]
    if provider.local:
        return {}
    key = f"prices {llm.provider} {llm.model}"
    known: dict[str, Any] | None = _recall(key)
    if known is None or known.get("expires", math.inf) <= time.time():
        known = _look_up(llm.model, provider.catalogue)
        if not known and llm.provider == "openrouter":  # It charges what the model's maker does.
            known = _look_up(llm.model.rpartition("/")[2], None)
        _remember(key, known)
    return known


def _look_up(model: str, provider: str | None) -> dict[str, Any]:
    """Return a model's window, its prices at this hour, and when those may change. Return {} for an unknown one."""
    import genai_prices

    now = datetime.datetime.fromtimestamp(time.time(), datetime.UTC)

    def price(count: int = 1000, **counts: int) -> Any:
        usage = genai_prices.Usage(input_tokens=count, **counts)
        return genai_prices.calc_price(usage, model, provider_id=provider, genai_request_timestamp=now)

    def price_per_million(count: int) -> dict[str, float]:
        """Return the prices in a request of `count` tokens."""
        plain = price(count).total_price
        totals = {
            "input": plain,
            "cached": price(count, cache_read_tokens=count).total_price,
            "written": price(count, cache_write_tokens=count).total_price,
            "output": price(count, output_tokens=count).total_price - plain,
        }
        return {name: float(total * 1_000_000 / count) for name, total in totals.items()}

    try:
        found = price()
    except LookupError:
        return {}
    entry: dict[str, Any] = {"window": found.model.context_window}
    if found.total_price:
        entry["prices"] = price_per_million(1000)
    if tiers := getattr(found.model_price.input_mtok, "tiers", None):
        entry["prices"] |= {"long_from": tiers[0].start, "long": price_per_million(tiers[0].start + 1)}
    if isinstance(found.model.prices, list) and any(
        hasattr(each.constraint, "start_time") for each in found.model.prices
    ):
        entry["expires"] = (time.time() // 1800 + 1) * 1800
    return entry


def _window_key(llm: Llm, stated: int) -> str:
    return f"window {llm.base_url} {llm.model} {stated}"


def _recall(key: str) -> Any:
    when, value = paths.read_store(paths.get_cache_folder() / "models.json").get(key, (0, None))
    return value if time.time() - when < _LIFE else None


def _remember(key: str, value: object) -> None:
    with contextlib.suppress(OSError):
        paths.update_store(paths.get_cache_folder() / "models.json", key, (time.time(), value))
