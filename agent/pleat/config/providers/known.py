"""How providers differ, as data."""

from dataclasses import dataclass
from typing import Any, Literal

Protocol = Literal["chat", "responses", "messages"]
GENERIC = "openai-compatible"


@dataclass(frozen=True)
class Provider:
    address: str = ""
    key_variable: str = ""
    protocol: Protocol = "chat"
    model: str = ""  # what the first run offers
    reasoning_field: str = ""  # must be on every assistant message; otherwise reasoning returns as it came
    limit_field: str = "max_tokens"
    max_output: int = 8192  # the room that is kept for a reply, and its cap unless the model reasons
    cache_key_field: str = ""  # takes a name that is the same all session
    cache_marks: bool = False  # may lead to Claude, which caches only when asked to
    cache_seconds: int = 3600
    catalogue: str | None = None  # its name in genai-prices
    local: bool = False  # runs on the user's machine, for nothing
    is_subscription: bool = False  # A plan pays for it, and limits how much it is used.
    short_ids: bool = False  # call ids are nine letters and digits
    signed_calls: bool = False  # a step's first call must carry a thought signature
    quirks: tuple[str, ...] = ()  # what it is known to refuse
    caches: bool = False  # It caches a repeated prefix, and says so.
    effort_markers: bool = False  # Its newer models take a change of effort as a message, which keeps the cache.
    cloud: bool = False  # Its SDK client finds the address and the credentials in the cloud's usual places.
    search_tool: dict[str, Any] | None = None  # the entry in `tools` that turns its own web search on


_OPENAI_SEARCH = {"type": "web_search"}
_CLAUDE_SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}

PROVIDERS = {
    GENERIC: Provider(cache_marks=True),
    "openai": Provider(
        "https://api.openai.com/v1", "OPENAI_API_KEY", "responses", "gpt-6.2-sol", limit_field="max_completion_tokens",
        max_output=16384, cache_key_field="prompt_cache_key", cache_seconds=1800, catalogue="openai", caches=True,
        search_tool=_OPENAI_SEARCH, effort_markers=True,
    ),
    "anthropic": Provider(
        "https://api.anthropic.com", "ANTHROPIC_API_KEY", "messages", "claude-sonnet-5-6",
        max_output=32000, cache_seconds=300, catalogue="anthropic", caches=True, search_tool=_CLAUDE_SEARCH,
        effort_markers=True,
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY", model="gemini-3.8-flash",
        max_output=32000, cache_seconds=300, catalogue="google", signed_calls=True,
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", model="anthropic/claude-sonnet-5.6",
        max_output=16384, cache_key_field="session_id", cache_marks=True, catalogue="openrouter",
        search_tool={"type": "openrouter:web_search"},
    ),
    "deepseek": Provider(
        "https://api.deepseek.com", "DEEPSEEK_API_KEY", model="deepseek-v4-pro",
        reasoning_field="reasoning_content", cache_seconds=6 * 3600, catalogue="deepseek", caches=True,
    ),
    "kimi": Provider(
        "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY", model="kimi-k3",
        reasoning_field="reasoning_content", max_output=16384, cache_seconds=300, catalogue="moonshotai", caches=True,
    ),
    "zai": Provider("https://api.z.ai/api/paas/v4", "ZAI_API_KEY", model="glm-5.3", catalogue="zai", caches=True),
    "qwen": Provider("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY", model="qwen-plus"),
    "mistral": Provider(
        "https://api.mistral.ai/v1", "MISTRAL_API_KEY", model="mistral-medium-latest",
        cache_key_field="prompt_cache_key", catalogue="mistral", short_ids=True, quirks=("stream_options",),
    ),
    "groq": Provider("https://api.groq.com/openai/v1", "GROQ_API_KEY", model="openai/gpt-oss-120b", catalogue="groq"),
    "azure": Provider(
        "", "AZURE_OPENAI_API_KEY", "responses", limit_field="max_completion_tokens", max_output=16384,
        cache_key_field="prompt_cache_key", cache_seconds=1800, catalogue="azure", caches=True,
    ),
    "bedrock": Provider(protocol="messages", max_output=32000, cache_seconds=300, catalogue="aws", cloud=True),
    "vertex": Provider(
        protocol="messages", max_output=32000, cache_seconds=300, catalogue="google", cloud=True,
        search_tool=_CLAUDE_SEARCH,
    ),
    "chatgpt": Provider(
        "https://api.openai.com/v1", "", "responses", "gpt-6.2-sol", max_output=16384, cache_seconds=1800,
        catalogue="openai", quirks=("max_output_tokens", "plain_tools", "prompt_cache_breakpoint"), caches=True,
        search_tool=_OPENAI_SEARCH, is_subscription=True,
    ),
    "ollama": Provider("http://127.0.0.1:11434/v1", local=True),
    "lm-studio": Provider("http://127.0.0.1:1234/v1", local=True),
    "llama.cpp": Provider("http://127.0.0.1:8080/v1", local=True),
    "vllm": Provider("http://127.0.0.1:8000/v1", local=True),
}  # fmt: skip
KEY_VARIABLES = {
    "ANTHROPIC_AUTH_TOKEN",
    "AWS_BEARER_TOKEN_BEDROCK",
    *(provider.key_variable for provider in PROVIDERS.values()),
}


def origin(address: str) -> tuple[str, str]:
    scheme, _, rest = address.strip().lower().partition("://")
    return scheme, rest.partition("/")[0]


def is_foundry_project(address: str) -> bool:
    return "/api/projects/" in address


def find_provider_at(address: str) -> str | None:
    """Return the hosted provider that an address belongs to. A local port could be anything."""
    hosted = (name for name, provider in PROVIDERS.items() if provider.address and not provider.local)
    return next((name for name in hosted if origin(PROVIDERS[name].address) == origin(address)), None)
