"""The SDK client for each provider. An SDK is slow to import, so only the one in use is."""

import asyncio
import functools
import importlib
import os
import re
from typing import Any
from urllib.parse import parse_qsl

from pleat.config.providers.known import PROVIDERS, is_foundry_project, origin
from pleat.config.proxies import build_http_options
from pleat.config.schema import Llm
from pleat.errors import UsageError
from pleat.models import chatgpt

_AZURE_SCOPE = "https://cognitiveservices.azure.com/.default"
_FOUNDRY_SCOPE = "https://ai.azure.com/.default"


def open_client(llm: Llm) -> tuple[Any, Any]:
    """Return the SDK's module, and a client of it."""
    address, _, query = llm.base_url.partition("?")
    address = address.rstrip("/")
    try:
        if PROVIDERS[llm.provider].protocol == "messages":
            import anthropic

            return anthropic, _anthropic(anthropic, llm, address.removesuffix("/v1"), _options(anthropic, llm, query))
        import openai

        return openai, _openai(openai, llm, address, _options(openai, llm, query))
    except ImportError as error:
        raise UsageError(missing_extra(llm.provider, error)) from error
    except ValueError as error:
        raise UsageError(f"The provider {llm.provider} is not set up: {error}") from error


def missing_extra(provider: str, error: ImportError) -> str:
    return (
        f"The provider {provider} needs {error.name}. Install Pleat with its extra: `uv tool install '.[{provider}]'`."
    )


def _options(sdk: Any, llm: Llm, query: str) -> dict[str, Any]:
    return {
        "timeout": llm.timeout_seconds,
        "max_retries": 0,
        "default_query": dict(parse_qsl(query)),
        "http_client": sdk.DefaultAsyncHttpxClient(**build_http_options(llm.base_url or "https://cloud")),
    }


def _anthropic(sdk: Any, llm: Llm, address: str, options: dict[str, Any]) -> Any:
    if llm.provider == "bedrock":
        importlib.import_module("botocore")
        return sdk.AsyncAnthropicBedrock(base_url=address or None, api_key=llm.api_key or None, **options)
    if llm.provider == "vertex":
        region = os.environ.get("CLOUD_ML_REGION") or "global"
        base_url = f"{address}/v1" if address else None
        if not llm.api_key:
            importlib.import_module("google.auth")
        return sdk.AsyncAnthropicVertex(base_url=base_url, region=region, access_token=llm.api_key or None, **options)
    # With no key, the SDK would send one from the environment, to whatever address this is.
    return sdk.AsyncAnthropic(base_url=address, api_key=llm.api_key or "none", **options)


def _openai(sdk: Any, llm: Llm, address: str, options: dict[str, Any]) -> Any:
    if llm.provider == "azure" and is_foundry_project(address):  # It refuses the version that Azure's client adds.
        options["default_query"].pop("api-version", "")
        key = llm.api_key or functools.partial(asyncio.to_thread, _entra_tokens(_FOUNDRY_SCOPE))
        return sdk.AsyncOpenAI(
            base_url=re.sub(r"(/openai(/v1)?)?$", "/openai/v1", address, count=1), api_key=key, **options
        )
    if llm.provider == "azure":
        version = options["default_query"].pop("api-version", "")
        root = address
        if "/openai" not in address:
            root += "/openai" if version else "/openai/v1"
        signing = {"api_key": llm.api_key} if llm.api_key else {"azure_ad_token_provider": _entra_tokens(_AZURE_SCOPE)}
        return sdk.AsyncAzureOpenAI(base_url=root, api_version=version or "v1", **signing, **options)
    if llm.provider == "chatgpt":
        if origin(address) != origin(chatgpt.RESOURCE):
            raise UsageError("A ChatGPT sign-in goes only to OpenAI. Remove llm.base_url.")
        return sdk.AsyncOpenAI(base_url=address, api_key=lambda: asyncio.to_thread(chatgpt.access_token), **options)
    return sdk.AsyncOpenAI(base_url=address, api_key=llm.api_key or "none", **options)


def _entra_tokens(scope: str) -> Any:
    identity = importlib.import_module("azure.identity")
    return identity.get_bearer_token_provider(identity.DefaultAzureCredential(), scope)
