"""How models differ, as data. The traits are in the transcript, so an old request is rebuilt as it was sent."""

import re
from typing import Any

from pleat.config.providers.known import PROVIDERS, Protocol, is_foundry_project
from pleat_tools.support.values import Value


class Cache(Value):
    """A provider's cache. The policy, a request's marks, the saving on the screen and `simulate` all go by this."""

    should_cache: bool = False
    cache_marks: bool = False  # Its entries lie only where `cache_control` marks a request.
    cache_breakpoints: bool = False  # Its entries lie at a request's end, and at each `prompt_cache_breakpoint`.
    cache_seconds: int = 3600  # how long an entry lives, from the start of the request that last used it
    cached_price: float = 0.1  # as a share of the price of input, where no price list says
    written_price: float = 1
    choice_voids_cache: bool = False  # A change of tool_choice loses its cached messages.
    bound_reasoning: bool = False  # Its reasoning is void once anything before it has changed.
    keeps_prefix: bool = False  # Up to format 2, no request marked what a rewrite kept, and all reasoning went.
    folds_to_notes: bool = False  # A step may fold to a note, which changes the message before it. Not up to format 3.

    @property
    def caches_at_marks(self) -> bool:
        return self.cache_marks or self.cache_breakpoints


class Traits(Cache):
    protocol: Protocol = "chat"
    hidden_reasoning: bool = False  # It reasons unasked, but shows a summary of that only when asked.
    thinks_unless_told: bool = False  # Leaving `thinking` out of a request does not turn it off.
    reasons: bool = False  # It reasons unless it is told not to.
    effort_markers: bool = False  # It takes a change of effort as a message in the conversation.
    chat_breakpoints: bool = False  # Its gateway passes cache breakpoints on from chat completions.
    typed_items: bool = False  # Each item of a request must name its type.
    signed_details: bool = False  # Its reasoning_details hold signatures, which must outlast a fold.


# Every row whose pattern is in a model's name counts, and a later row wins.
_MODELS: dict[str, dict[str, Any]] = {
    r"claude": {
        "should_cache": True,
        "cache_marks": True,
        "cache_seconds": 300,
        "written_price": 1.25,
        "choice_voids_cache": True,
        "bound_reasoning": True,
    },
    r"claude-[a-z]+-([5-9]|\d\d)(?!\d)": {"hidden_reasoning": True, "thinks_unless_told": True, "reasons": True},
    r"claude-(\d|[a-z]+-([1-4](?!\d)|5(?![-.]\d\b)|5[-.][0-4]\b))": {"bound_reasoning": False},  # before 5.5
    r"claude-[a-z]+-5[-.][5-9]\b": {"cached_price": 0.05},
    r"claude-haiku": {"cached_price": 0.1},
    r"claude-fable-5[-.][1-9]\b": {"cached_price": 0.025},
    r"claude-(fable|mythos)-5[-.][1-9]\b": {"bound_reasoning": True, "effort_markers": True},
    r"claude-(opus-5(?!\d)|[a-z]+-(5[-.][5-9]\b|[6-9](?!\d)))": {"effort_markers": True},
    r"(^|/)(gpt-([5-9]|\d\d)(?!-turbo)|o[1-9])": {"hidden_reasoning": True, "reasons": True},
    r"(^|/)gpt-(5\.[6-9]|[6-9])": {"cache_breakpoints": True, "written_price": 1.25, "cache_seconds": 1800},
    r"(^|/)gpt-[6-9]": {"effort_markers": True},
    r"(^|/)gpt-(6\.[1-9]|[7-9])": {"cached_price": 0.05},
    r"deepseek-(v[4-9]|flash|pro)": {"cached_price": 0.025, "reasons": True},
    r"deepseek-r|glm-(4\.[5-9]|[5-9])|kimi-k(2\.|[3-9])|gemini-(2\.5|[3-9])|qwen(3|-plus|-max)|gpt-oss|thinking": {
        "reasons": True
    },
    r"gemini": {"signed_details": True},
}


def find_traits(provider: str, model: str, address: str = "") -> Traits:
    """Return what is known of a model at a provider."""
    known = PROVIDERS[provider]
    fields: dict[str, Any] = {
        "protocol": known.protocol,
        "should_cache": known.caches,
        "cache_seconds": known.cache_seconds,
        "bound_reasoning": known.protocol == "messages" and not known.local,
        "keeps_prefix": True,
        "folds_to_notes": True,
    }
    for pattern, row in _MODELS.items():
        if re.search(pattern, model, re.I):
            fields |= row
    if "/deployments/" in address:
        fields["protocol"] = "chat"  # Azure's older addresses have no Responses.
    if fields["protocol"] == "chat":
        fields["choice_voids_cache"] = True  # Some servers leave the tools out of the prompt when none may be called.
    if not known.effort_markers:
        fields["effort_markers"] = False
    fields["chat_breakpoints"] = provider == "openrouter"
    fields["typed_items"] = is_foundry_project(address)
    if known.local:
        fields["should_cache"] = False
    return Traits(**fields)
