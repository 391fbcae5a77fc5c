"""Windows, prices and lists of models: from the server, from genai-prices, or as learnt before."""

import asyncio
import contextlib
import re
import time
from dataclasses import dataclass
from typing import Any

from pleat.config import paths
from pleat.config.providers.known import GENERIC, PROVIDERS, provider_at
from pleat.config.proxies import http_options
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


@dataclass(frozen=True)
class ModelInfo:
    window: int
    source: str
    prices: Prices | None
    stated: int  # the window before any refusal corrected it


async def info(llm: Llm) -> ModelInfo:
    listed_window, prices = await asyncio.to_thread(listed, llm)
    if llm.provider == "chatgpt":
        prices = None  # A plan is not paid by the token.
    if given := llm.prices:
        cached, written = (given.input if price is None else price for price in (given.cached_input, given.cache_write))
        prices = Prices(input=given.input, cached=cached, written=written, output=given.output)
    served = None if llm.context_window else await _served_window(llm)
    options = {
        "settings": llm.context_window,
        "server": _for_input(llm.model, served),
        "catalogue": _for_input(llm.model, listed_window),
        "default": OLLAMA_WINDOW if llm.provider == "ollama" else DEFAULT_WINDOW,
    }
    source, stated = next((name, window) for name, window in options.items() if window)
    learnt = _recall(_window_key(llm, stated))
    return ModelInfo(learnt or stated, "an earlier refusal" if learnt else source, prices, stated)


def _for_input(model: str, window: int | None) -> int | None:
    """Since GPT-5, OpenAI's figure includes the longest reply, whoever serves the model."""
    includes_reply = (window or 0) >= 400_000 and re.search(r"(^|/)gpt-([5-9]|\d\d)", model)
    return window - 128_000 if window and includes_reply else window


async def listed_prices(llm: Llm) -> Prices | None:
    return (await asyncio.to_thread(listed, llm))[1]


def learn_window(llm: Llm, stated: int, window: int) -> None:
    """Kept beside what was stated, so that it is forgotten when the server or the settings say something new."""
    _remember(_window_key(llm, stated), window)


async def models(llm: Llm, timeout: float = 5) -> list[dict[str, Any]] | None:
    """What the server offers; None if it does not say."""
    if llm.provider == "chatgpt":
        return await asyncio.to_thread(chatgpt.models)
    if llm.provider == "azure" or PROVIDERS[llm.provider].cloud:
        return None
    root, mark, query = llm.base_url.partition("?")
    root = root.rstrip("/")
    if PROVIDERS[llm.provider].protocol == "messages":
        root = root.removesuffix("/v1") + "/v1"
    served = await _get(llm, f"{root}/models{mark}{query}", timeout)
    entries = served.get("data") if isinstance(served, dict) else served
    return [e for e in entries if isinstance(e, dict) and "id" in e] if isinstance(entries, list) else None


async def _served_window(llm: Llm) -> int | None:
    if provider_at(llm.base_url) == "openai" or llm.provider == "chatgpt" or not llm.base_url:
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
        async with httpx2.AsyncClient(timeout=timeout, headers=headers, **http_options(address)) as client:
            return (await client.request("POST" if posted else "GET", address, json=posted)).raise_for_status().json()
    return None


def listed(llm: Llm) -> tuple[int | None, Prices | None]:
    """genai-prices takes half a second to import, so its answers are kept."""
    provider = PROVIDERS[llm.provider]
    if provider.local:
        return None, None
    key = f"catalogue {llm.provider} {llm.model}"
    if (known := _recall(key)) is None:
        _remember(key, known := _look_up(llm.model, provider.catalogue))
    return known.get("window"), Prices(**known["prices"]) if "prices" in known else None


def _look_up(model: str, provider: str | None) -> dict[str, Any]:
    import genai_prices

    def price(**counts: int) -> Any:
        return genai_prices.calc_price(genai_prices.Usage(**counts), model, provider_id=provider)

    try:
        found = {
            "input": price(input_tokens=1000),
            "cached": price(input_tokens=1000, cache_read_tokens=1000),
            "written": price(input_tokens=1000, cache_write_tokens=1000),
            "output": price(output_tokens=1000),
        }
    except LookupError:
        return {}
    window = found["input"].model.context_window
    prices = {name: float(answer.total_price * 1000) for name, answer in found.items()}
    return {"window": window, **({"prices": prices} if prices["input"] else {})}


def _window_key(llm: Llm, stated: int) -> str:
    return f"window {llm.base_url} {llm.model} {stated}"


def _recall(key: str) -> Any:
    when, value = paths.read_store(paths.cache() / "models.json").get(key, (0, None))
    return value if time.time() - when < _LIFE else None


def _remember(key: str, value: object) -> None:
    with contextlib.suppress(OSError):
        paths.update_store(paths.cache() / "models.json", key, (time.time(), value))
