"""What a server's refusal means, and so what to do about it."""

import email.utils
import json
import re
import time
from collections.abc import Mapping

from pleat.errors import PleatError
from pleat_tools.support.text import one_line


class ModelError(PleatError):
    """Trying again would not help."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.advice = ""
        self.wait: float | None = None  # the seconds after which the server has asked to be tried again


class Transient(ModelError):
    """It may pass at any moment."""


class LimitReached(ModelError):
    """A plan's limit or a daily quota is used up. It resets by itself, after hours."""


class NoCredit(ModelError):
    """The account cannot be used until somebody pays or raises a limit."""


class Overflow(ModelError):
    window: int | None = None  # the real limit, if the server named it
    allowance: int | None = None  # tokens a minute that the user's account may use, counting the output limit


class Unfinished(Transient):
    """The reply stopped for a reason that is not known. That is worth only a few more tries."""


class Quirk(ModelError):
    """The server refuses, or demands, something that Pleat can leave out or add."""

    name = ""
    body = ""


_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size_error|ContextWindowExceeded|request_too_large|configured limit of"
    r"|exceeds the (available )?context (window|size)|prompt is too long|maximum number of tokens allowed"
    r"|maximum context length|exceeded model token limit|input length should be|too large for model with"
    r"|reduce the length of the messages|(greater|longer) than the context length|context length of only"
    r"|context size has been exceeded|no user query found|exceed context limit|n_ctx: ?\d"
    r"|maximum prompt length|input is too long|exceeds the limit of \d|context window exceeds|exceeds max length"
    r"|prompt too long|maximum allowed input length|longer than the model.{1,3}s context length",
    re.I,
)
_WINDOW = re.compile(
    r"(?:configured limit of|tokens >|\d >|tokens allowed \(?|maximum context length is|token limit:|should be \[1,"
    r"|for model with|n_ctx\W{1,3}|context length of only|available context size \("
    r"|maximum prompt length is|exceeds the limit of"
    r"|maximum allowed input length of|model.{1,3}s context length \() ?(\d[\d,]{2,})",
    re.I,
)
_RATE = re.compile(r"rate.?limit|per minute", re.I)
_FILTERED = "The provider's filter refused it. Reword it, /undo, or try /model."
_RESETS = "The limit resets after some hours. /model tries another model."
# What no prompt retry gets past. The first pattern that fits counts.
_LASTING: tuple[tuple[str, type[ModelError], str], ...] = (
    (r"workplace_individual\w*limit", NoCredit, "Only an admin of your workspace can raise this limit."),
    (r"usage_limit_(exceeded|reached)|quotaId\W+\w*PerDay|code\W+1308\b", LimitReached, _RESETS),
    (r"user_not_eligible", ModelError, "This plan cannot be used in other programs. Use a key, or another account."),
    (r"invalid_prompt|content_filter|(code|type)\W+\w+_policy", ModelError, _FILTERED),
    (r"data_residency_mismatch", ModelError, "Use the address of the region that your project keeps its data in."),
    (r"credit_balance_exhausted|spend_limit_(exceeded|reached)|exceeded_current_quota_error", NoCredit, ""),
    (r"budget_exceeded|code\W+1113\b|credit balance is too low", NoCredit, ""),
)
_CLIENT_FAULT = re.compile(
    r"(invalid_request|authentication|permission|billing|not_found)_error|\"code\":\s*\"?4(?!08|09|29)\d\d\b"
)
_ALLOWANCE = re.compile(r"request too large.*?limit:? (\d[\d,]{2,})", re.I | re.S)
_TEMPLATE = re.compile(r"jinja|template|raise_exception|roles must alternate|failed to parse tool call arg", re.I)
_QUIRKS = {
    "responses": r"use /v1/responses|only supported in v1/responses",
    "schema": r"input_schema|function_declarations|invalid schema|tools?[.\[]\d+.{0,40}(schema|parameters)",
    "summary": r"reasoning.summar|verified to generate reasoning",
    "thinking_between_tools": r"thinking.type.between_tools",
    "thinking_disabled": r"thinking.type.disabled|between_tools",
    "thinking": r"thinking.{0,40}(adaptive|display)|adaptive thinking is not",
    "effort_markers": r"messages\.\d+\.output_config|configuration_update|mid-conversation-output|role\W{1,4}system",
    "fallbacks": r"\bfallbacks\b|server-side-fallback",
    "effort": r"param\W+reasoning[._]effort|does not support thinking"
    r"|not support.{0,30}effort|output_config.{0,40}not (permitted|supported)",
    "some_images": r"image.{0,80}(dimensions|too large|exceeds|pixels)"
    r"|(too many|at most|maximum of|up to).{0,20}(image|media)"
    r"|(invalid|could not process).{0,12}image",
    "needs_reasoning": r"reasoning_content.{0,80}(must be passed back|is missing)",
    "needs_signatures": r"missing a .?thought_signature",
    "reasoning": r"reasoning_content|bound to a different conversation|invalid .?signature|without its required"
    r"|invalid_encrypted_content|encrypted content.{0,80}could not be"
    r"|thinking.{0,120}cannot be modified|corrupted thought signature",
    "long_ids": r"tool.call.id.{0,120}length of 9",
    "max_tokens": r"max_tokens.{0,120}max_completion_tokens",
    "output_cap": r"max_(completion_|output_)?tokens|maxOutputTokens",
    "images": r"image.{0,80}(not supported|unsupported|only supported)|(not|n't) support.{0,40}(image|vision)"
    r"|unknown variant .image_url|no endpoints found that support image|not a multi-?modal"
    r"|not support multimodal",
    "include": r"encrypted.content is not supported",
    **{name: name for name in ("stream_options", "cache_control", "prompt_cache_key", "tool_choice")},
    "prompt_cache_breakpoint": "prompt_cache_breakpoint",
}


def classify(status: int | None, body: str, headers: Mapping[str, str] | None = None, provider: str = "") -> ModelError:
    """Return the error that a refusal stands for. `status` is None if the refusal came inside a stream."""
    headers = headers or {}
    message = f"{status or 'In the stream'}: {_extract_message(body)}"
    wait = _read_retry_after(headers)
    error = (
        _classify_lasting(status, body, message, provider)
        or _classify_overflow(status, body, message)
        or _classify_quirk(status, body, message)
    )
    if not error:
        kind = NoCredit if status == 402 else ModelError
        error = (Transient if _may_pass(status, body, headers) else kind)(message, status)
    error.wait = wait
    return error


def _classify_lasting(status: int | None, body: str, message: str, provider: str) -> ModelError | None:
    for pattern, kind, advice in _LASTING:
        if re.search(pattern, body):
            error = kind(message, status)
            error.advice = advice
            return error
    # DashScope says insufficient_quota for a limit that lifts within the minute.
    if "insufficient_quota" in body and provider != "qwen" and "Allocated quota" not in body:
        return NoCredit(message, status)
    return None


def _classify_overflow(status: int | None, body: str, message: str) -> Overflow | None:
    overflow = Overflow(message, status)
    if status in (413, 429, None) and (allowance := _ALLOWANCE.search(body)):
        overflow.allowance = int(allowance[1].replace(",", ""))
        return overflow
    is_rate_limit = status == 429 or bool(_RATE.search(body))
    is_about_images = re.search(_QUIRKS["some_images"], body, re.I)
    if status != 413 and (is_about_images or is_rate_limit or not _OVERFLOW.search(body)):
        return None
    if not is_rate_limit and (named := _WINDOW.search(body)):  # A plan's cap for a minute is no window.
        overflow.window = int(named[1].replace(",", ""))
    return overflow


def _classify_quirk(status: int | None, body: str, message: str) -> Quirk | None:
    for name, pattern in _QUIRKS.items():
        # OpenRouter says 402 to a cap that the balance would not cover.
        is_refusal = status in (400, 404, 422, 500, None) or (status, name) == (402, "output_cap")
        if is_refusal and re.search(pattern, body, re.I | re.S):
            quirk = Quirk(message, status)
            quirk.name, quirk.body = name, body
            return quirk
    return None


def _may_pass(status: int | None, body: str, headers: Mapping[str, str]) -> bool:
    """Return whether the same request may succeed if it is sent again."""
    if status in (500, None) and _TEMPLATE.search(body):
        return False
    if (told := headers.get("x-should-retry")) in ("true", "false"):
        return told == "true"
    if status is None:
        return bool(_RATE.search(body)) or not _CLIENT_FAULT.search(body)
    return status in (408, 409, 429) or status >= 500 or (status == 402 and _read_retry_after(headers) is not None)


def _extract_message(body: str) -> str:
    """Return the sentence for people in a refusal, however deeply its JSON nests that."""
    try:
        found = json.loads(body)
    except ValueError:
        return one_line(re.sub(r"<[^>]*>", " ", body[:4000]), 240) or "no reason given"
    while isinstance(found, dict | list) and found:
        if isinstance(found, list):
            found = found[0]
        elif isinstance(metadata := found.get("metadata"), dict) and isinstance(metadata.get("raw"), str):
            return _extract_message(metadata["raw"])  # OpenRouter's own message says only that a provider failed.
        else:
            found = found.get("error") or found.get("message") or found.get("detail")
    return one_line(found if isinstance(found, str) else body, 400)


def _read_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip()):
            return float(value) * unit
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else None
