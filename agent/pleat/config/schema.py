"""Every setting and its default. `loading` finds and merges the files."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pleat.config import paths
from pleat.config.providers.known import PROVIDERS
from pleat_tools.support.values import Value

Mode = Literal["default", "ask", "plan"]
Share = Annotated[float, Field(gt=0, le=1)]
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
BUILT_IN_PATTERNS = ("file_paths", "resource_ids", "api_parameters", "versions", "todo_state")


class Section(Value):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation is not bool:
            raise ValueError("cannot be true or false")
        return value


class PriceList(Section):
    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class Llm(Section):
    provider: str = "auto"  # Loading replaces this with the provider that the address belongs to.
    base_url: str = ""
    api_key: str = Field(default="", repr=False)
    model: str = ""
    fast_model: str | None = None
    reasoning_effort: str | None = None
    context_window: Annotated[int, Field(ge=2048)] | None = None
    max_completion_tokens: PositiveInt | None = None
    timeout_seconds: PositiveFloat = 300
    max_retries: NonNegativeInt = 8
    prices: PriceList | None = None

    @property
    def is_complete(self) -> bool:
        """Whether it names both a model and a way to reach it."""
        return bool(self.model and (self.base_url or PROVIDERS[self.provider].cloud))

    def with_effort(self, level: str) -> "Llm":
        """Return the same settings with another reasoning effort. "default" leaves it to the model."""
        return self.model_copy(update={"reasoning_effort": None if level == "default" else level})

    @field_validator("provider")
    @classmethod
    def _known(cls, name: str) -> str:
        if (name := name.strip().lower()) not in (*PROVIDERS, "auto"):
            raise ValueError(f"should be one of {', '.join(PROVIDERS)}")
        return name

    @field_validator("base_url")
    @classmethod
    def _address(cls, address: str) -> str:
        parts = urlsplit(address := address.strip())
        if address and (parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0):
            raise ValueError("should be an address that starts with http:// or https://")
        return re.sub(r"/(responses|chat/completions|(?<=/v1/)messages)/?(?=\?|$)", "", address)  # a whole endpoint

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: str) -> str:
        if not re.fullmatch(r"[ -~]*", key := key.strip()):
            raise ValueError("holds a line break or a character that is not ASCII")
        return key


class Thresholds(Section):
    tool_result_clear: Share | Literal["auto"] = "auto"
    subagent_isolate: Share | Literal["auto"] = "auto"
    semantic_compact: Share | Literal["auto"] = "auto"
    hard_stop: Share = 0.95


class ContextCompact(Section):
    threshold_tokens: PositiveInt | Literal["auto"] = "auto"
    keep_recent_tool_results: NonNegativeInt | Literal["auto"] = "auto"
    keep_recent_turns: NonNegativeInt = 2
    transcript_dir: Path = Field(default_factory=lambda: paths.get_data_folder() / "transcripts")
    summary_model: str | None = None
    summary_max_tokens: PositiveInt = 4000
    protected_patterns: tuple[str, ...] = BUILT_IN_PATTERNS
    flush_before_compact: bool = True
    keep_warm_minutes: NonNegativeFloat = 10
    thresholds: Thresholds = Field(default_factory=Thresholds)

    @field_validator("protected_patterns")
    @classmethod
    def _compiles(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"holds {pattern!r}, which is not a regular expression: {error}") from error
        return patterns


class AgentLoop(Section):
    cwd: Path = Field(default_factory=Path.cwd)
    max_iterations: PositiveInt = 1000
    max_cost: PositiveFloat | None = None
    critic: bool = True
    verify_minutes: NonNegativeFloat = 10
    answer_seconds: PositiveFloat = 120
    max_minutes: PositiveFloat | None = None
    fallback: tuple[str, ...] = ()
    ladder: tuple[str, ...] = ()
    refusal_fallback: bool = False
    idle_minutes: PositiveFloat = 30
    max_parallel: PositiveInt = 3


class WorktreeSettings(Section):
    setup: str = ""


class Permissions(Section):
    mode: Mode = "default"
    sandbox: Literal["auto", "off"] = "auto"
    writable: tuple[Path, ...] = ()
    allow: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    unmasked: tuple[str, ...] = ()

    @field_validator("allow", "ask", "deny")
    @classmethod
    def _rules(cls, rules: tuple[str, ...]) -> tuple[str, ...]:
        for rule in rules:
            if not re.fullmatch(r"[\w*-]+|(bash|outside|read|write|net)\(.*\S.*\)", rule):
                forms = "a tool's name, bash(PREFIX), outside(PREFIX), read(GLOB), write(GLOB) or net(HOST)"
                raise ValueError(f"holds {rule!r}, but a rule is {forms}")
        return rules


class OAuth(Section):
    client_id: str = ""  # With none, Pleat registers itself with the server.
    callback_port: Annotated[int, Field(ge=0, le=65535)] = 0
    scopes: str = ""


class McpServer(Section):
    type: Literal["", "stdio", "http", "streamable-http", "sse"] = ""  # Only "sse" cannot be told from the rest.
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    headers_helper: str = ""  # a command that prints more headers, as JSON
    oauth: OAuth = Field(default_factory=OAuth)
    timeout_seconds: PositiveFloat = 120
    disabled: bool = False

    @model_validator(mode="after")
    def _one_transport(self) -> "McpServer":
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either command or url")
        return self


HookEvent = Literal[
    "SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure", "PreCompact", "Stop",
    "Notification", "SessionEnd",
]  # fmt: skip
GUARD_EVENTS = ("PreToolUse", "UserPromptSubmit")  # A hook for one of these that could not answer has not said yes.


class Hook(Section):
    model_config = ConfigDict(extra="ignore")  # Claude Code has more fields, such as statusMessage.

    type: Literal["command"] = "command"
    command: str = Field(min_length=1)
    timeout: PositiveFloat = 60
    outside: bool = False  # It needs more than the sandbox gives, so the user is asked before it first runs.
    condition: str = Field("", alias="if")  # one of Claude Code's rules, such as Bash(git push *)
    in_background: bool = Field(False, alias="async")
    on_failure: Literal["", "continue", "block"] = Field("", alias="onFailure")
    shell: Literal["bash"] = "bash"
    variables: tuple[tuple[str, str], ...] = ()  # a plugin's

    @model_validator(mode="before")
    @classmethod
    def _as_one_line(cls, given: object) -> object:
        """Join a command and its `args` so that no shell reads them. Only Claude Code's placeholders are filled in."""
        if not isinstance(given, dict) or (arguments := given.get("args")) is None:
            return given
        if not isinstance(arguments, list) or not isinstance(given.get("command"), str):
            raise ValueError("needs a command, and a list as its args")
        words = (re.split(r"(\$\{CLAUDE_\w+\})", str(word)) for word in (given["command"], *arguments))
        quoted = (
            "".join(f'"{part}"' if n % 2 else shlex.quote(part) for n, part in enumerate(parts) if part)
            for parts in words
        )
        return given | {"command": " ".join(word or "''" for word in quoted), "args": None}


class HookGroup(Section):
    model_config = ConfigDict(extra="ignore")

    matcher: str = ""
    hooks: tuple[Hook, ...]

    @field_validator("matcher")
    @classmethod
    def _compiles(cls, matcher: str) -> str:
        try:
            re.compile(matcher := "" if matcher == "*" else matcher)
        except re.error as error:
            raise ValueError(f"is no regular expression: {error}") from error
        return matcher

    def matches(self, name: str) -> bool:
        """Return whether the matcher takes a name. It is a list of names if it could be one, or else a pattern."""
        if re.fullmatch(r"[\w ,|-]+", self.matcher):
            return name in re.split(r"\s*[,|]\s*", self.matcher.strip())
        return bool(re.search(self.matcher, name))


class Settings(Section):
    llm: Llm = Field(default_factory=Llm)
    context_compact: ContextCompact = Field(default_factory=ContextCompact)
    agent_loop: AgentLoop = Field(default_factory=AgentLoop)
    permissions: Permissions = Field(default_factory=Permissions)
    worktree: WorktreeSettings = Field(default_factory=WorktreeSettings)
    profiles: dict[str, Llm] = Field(default_factory=dict)
    mcp_servers: dict[str, McpServer] = Field(default_factory=dict)
    hooks: dict[HookEvent, tuple[HookGroup, ...]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _refuse_unknown_profiles(self) -> "Settings":
        for name in self.agent_loop.fallback:
            if name not in self.profiles:
                raise ValueError(f"agent_loop.fallback names {name!r}, which is not in profiles")
        for name in self.agent_loop.ladder:
            if name not in (*self.profiles, *EFFORTS):
                raise ValueError(
                    f"agent_loop.ladder names {name!r}, which is neither a profile nor one of {', '.join(EFFORTS)}"
                )
        return self


def describe_fault(kind: type[Section], given: dict[str, Any]) -> str:
    """Return why some values are not such a section, or an empty string if they are."""
    try:
        kind.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        name = next((each for each in reversed(first["loc"]) if isinstance(each, str)), "it")
        return f"{name} {re.sub('^(Value error, |Input )', '', first['msg'])}"
    return ""
