"""What the first run can offer: keys in the environment, and model servers on this machine."""

import asyncio
import contextlib
import os
from dataclasses import dataclass

from pleat.config import loading
from pleat.config.merging import Merged
from pleat.config.providers import traits
from pleat.config.providers.known import GENERIC, PROVIDERS
from pleat.config.schema import Llm
from pleat.context.messages import Message, Request
from pleat.errors import PleatError
from pleat.masking.secrets import Secrets
from pleat.models import catalogue
from pleat.models.client import ApiModel
from pleat.models.errors import Quirk
from pleat.transcript.events import Setup

SERVERS_VARIABLE = "PLEAT_LOCAL_SERVERS"  # addresses to try, with commas, in place of the usual ports
HOW_TO = """\
No model is set up yet. Any one of these will do:
- Run `pleat` in a terminal. It offers the keys and local servers that it finds.
- Run `pleat login` to use a ChatGPT plan.
- Run `pleat --local`. It downloads a small model and needs no account.
- Set OPENAI_API_KEY, and OPENAI_BASE_URL if need be, and pass --model NAME.
- Write {file} after settings.example.json.
Meanwhile, `pleat replay sample` shows a recorded session."""


@dataclass(frozen=True)
class Offer:
    label: str
    llm: dict[str, str]  # as it goes into the settings


def build_llm_settings(provider: str, key: str = "") -> dict[str, str]:
    """Return the `llm` settings for a provider's default model.

    With no key given, the provider's variable is read at each start, and nothing secret is stored.
    """
    llm = {"provider": provider, "model": PROVIDERS[provider].model}
    if key:
        llm["api_key"] = key
    return llm


async def find_fault(chosen: dict[str, str]) -> str:
    """Make one small call with a choice. Returns why it failed, or nothing."""
    merged = Merged()
    merged.add({"llm": chosen}, "your choice")
    try:
        llm = merged.finish(with_model=True).llm
        known = traits.find_traits(llm.provider, llm.model, llm.base_url)
        setup = Setup(
            model=llm.model,
            provider=llm.provider,
            max_output=64,
            recorded_traits=known,
            quirks=PROVIDERS[llm.provider].quirks,
        )
        async with contextlib.AsyncExitStack() as stack:
            model = ApiModel(llm)
            stack.push_async_callback(model.close)
            await model.ask(Request(setup, [Message("user", "Say hi.")]), lambda event: None, retries=0)
    except Quirk:
        return ""  # The server knows the key and the model, and a session adapts to the rest.
    except PleatError as error:
        return Secrets(merged.real_secrets).mask(str(error))
    return ""


async def find() -> list[Offer]:
    """Return the models that could be used at once: by a key in the environment, or on a server that answers."""
    offers = _list_key_offers()
    servers = _list_servers()
    catalogues = await asyncio.gather(*(catalogue.models(llm, 1.5) for llm in servers))
    for llm, served in zip(servers, catalogues, strict=True):
        names = [str(entry["id"]) for entry in served or ()]
        chat_models = [name for name in names if "embed" not in name]
        for model in chat_models[:8]:
            settings = {"provider": llm.provider, "base_url": llm.base_url, "model": model}
            if llm.api_key:
                settings["api_key"] = "${OPENAI_API_KEY}"
            offers.append(Offer(f"{model} · at {llm.base_url}", settings))
    return offers


def _list_key_offers() -> list[Offer]:
    """Return an offer for each provider whose key is in the environment."""
    offers = []
    for name, provider in PROVIDERS.items():
        if name == "openai" and os.environ.get("OPENAI_BASE_URL"):
            continue  # The key is for that server.
        if provider.model and os.environ.get(provider.key_variable):
            offers.append(
                Offer(f"{name} · {provider.model} · key from ${provider.key_variable}", build_llm_settings(name))
            )
    return offers


def _list_servers() -> list[Llm]:
    """Return the servers to ask for their models: the local ones, and the one at $OPENAI_BASE_URL."""
    providers = {provider.address: name for name, provider in PROVIDERS.items() if provider.local}
    if SERVERS_VARIABLE in os.environ:
        providers = dict.fromkeys(filter(None, os.environ[SERVERS_VARIABLE].split(",")), GENERIC)
    servers = [Llm(provider=name, base_url=address) for address, name in providers.items()]
    if address := os.environ.get("OPENAI_BASE_URL"):
        servers.append(Llm(provider=GENERIC, base_url=address, api_key=os.environ.get("OPENAI_API_KEY", "")))
    return servers


def take_up_chatgpt() -> bool:
    """Make the ChatGPT plan the user's model if they have none yet, and return whether it is in use."""
    llm = loading.load(with_project=False).settings.llm
    if not llm.is_complete:
        loading.save_model(build_llm_settings("chatgpt"))
    return not llm.is_complete or llm.provider == "chatgpt"
