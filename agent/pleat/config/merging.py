"""Merging layers of settings, so that each value remembers where it came from."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pleat.config import schema
from pleat.config.providers.known import GENERIC, KEY_VARIABLES, PROVIDERS, find_provider_at, origin
from pleat.config.schema import Llm, Settings
from pleat.errors import UsageError

Key = tuple[str, ...]

_PATHS = [("context_compact", "transcript_dir"), ("agent_loop", "cwd"), ("permissions", "writable")]
_RULES = [("permissions", kind) for kind in ("allow", "ask", "deny", "unmasked")]
_ADDRESS, _PROVIDER, _KEY = ("llm", "base_url"), ("llm", "provider"), ("llm", "api_key")
_VARIABLE = re.compile(r"\$\{(\w+)(:-[^}]*)?\}")
_SECRET = re.compile(r"(key|token|secret|password|authorization)$", re.I)  # not KEY_FILE or TOKEN_URL


def _flatten(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Yield each setting with its path of keys: {"llm": {"model": "x"}} gives (("llm", "model"), "x")."""
    # A server is replaced whole: its headers must never meet another file's address.
    is_replaced_whole = len(key) == 2 and key[0] in ("mcp_servers", "profiles")
    if isinstance(value, dict) and (value or not key) and not is_replaced_whole:
        for name, inner in value.items():
            yield from _flatten(inner, (*key, name))
    else:
        yield key, value


class Merged:
    """Settings as a flat table, so that each value remembers where it came from."""

    def __init__(self) -> None:
        self.values: dict[Key, Any] = {}
        self.sources: dict[Key, str] = {}
        self.bases: dict[Key, Path] = {}
        self.secrets = {os.environ.get(name, "") for name in KEY_VARIABLES}

    def add(self, layer: dict[str, Any], source: str, base: Path = Path()) -> None:
        """Lay some settings over those so far. Lists of rules and of hooks are joined, and the rest is replaced.

        `source` names the layer in messages, and its relative paths start at `base`.
        """
        new = dict(_flatten(layer))
        self.secrets.update(self._find_secrets(layer))
        if self._changes_endpoint(new):  # A key goes only to the address that it was set beside.
            for stale in (_ADDRESS, _KEY, _PROVIDER):
                self.values.pop(stale, None)
        for key, value in new.items():
            earlier = self.values.get(key)
            is_joined = key in _RULES or key[0] == "hooks"
            if is_joined and isinstance(value, list) and isinstance(earlier, list):
                self.values[key] = earlier + value
            else:
                self.values[key] = value
            self.sources[key] = source
            self.bases[key] = base

    def _changes_endpoint(self, new: dict[Key, Any]) -> bool:
        """Return whether new settings point to another server. A provider's name brings its own address."""
        if _ADDRESS in new:
            return origin(str(new[_ADDRESS])) != origin(self._get_address())
        if new.get(_PROVIDER, GENERIC) in (GENERIC, "auto", self.values.get(_PROVIDER)):
            return False
        return new[_PROVIDER] != "openai" or _KEY in new or self.sources.get(_ADDRESS) != "the environment"

    def _get_address(self) -> str:
        """Return the server's address as set so far, or else the provider's own."""
        provider = PROVIDERS.get(str(self.values.get(_PROVIDER)), PROVIDERS[GENERIC])
        return str(self.values.get(_ADDRESS) or provider.address)

    def use_profile(self, name: str) -> None:
        """Lay a profile over the `llm` section, or raise UsageError if there is none of that name."""
        profile = self.values.get(("profiles", name))
        if not isinstance(profile, dict):
            names = ", ".join(key[1] for key in self.values if key[0] == "profiles" and key[1:]) or "none"
            raise UsageError(f"There is no profile {name}. Profiles: {names}.")
        if profile.keys() & {"base_url", "provider"}:  # another endpoint: nothing of the first one carries over
            gone = [key for key in self.values if key[0] == "llm" or key[1:] == ("summary_model",)]
            self.values = {key: value for key, value in self.values.items() if key not in gone}
        self.add({"llm": profile}, f"profile {name}")

    def finish(self, with_model: bool) -> Settings:
        """Return the validated settings, with variables and paths resolved, or raise UsageError.

        Without `with_model`, the model, the MCP servers and the hooks are left out.
        """
        tree: dict[str, Any] = {}
        for key, value in sorted(self.values.items(), key=lambda pair: -len(pair[0])):
            if not with_model and key[0] in ("llm", "mcp_servers", "hooks"):
                continue
            branch = tree
            for name in key[:-1]:
                branch = branch.setdefault(name, {})
            branch[key[-1]] = branch.get(key[-1], {}) if value == {} else self._resolve(key, value)
        try:
            merged = Settings.model_validate(tree)
        except ValidationError as error:
            raise UsageError("\n".join(dict(map(self._explain_error, error.errors())).values())) from None
        merged = merged.model_copy(update={"llm": fill_in_endpoint(merged.llm)})
        self.secrets.update([merged.llm.api_key, *self._find_secrets(tree)])
        return merged

    @property
    def real_secrets(self) -> frozenset[str]:
        """Short or plain words such as "ollama" or "not-needed" are dummies, and hiding them would garble files."""
        dummy = re.compile(r"[a-z-]{,11}|.*\$\{\w+.*\}.*|[/~].*")
        return frozenset(secret for secret in self.secrets if len(secret) >= 8 and not dummy.fullmatch(secret))

    def _find_secrets(self, value: Any, name: str = "") -> Iterator[str]:
        """Yield the values that a setting's name or a variable's name marks as secret, at any depth."""
        if isinstance(value, dict):
            for inner_name, inner in value.items():
                yield from self._find_secrets(inner, inner_name)
        elif isinstance(value, list):
            for inner in value:
                yield from self._find_secrets(inner)
        elif isinstance(value, str):
            bare = value.strip().removeprefix("Bearer ")
            has_secret_name = bool(_SECRET.search(name))
            for variable, _ in _VARIABLE.findall(value):
                if _SECRET.search(variable) or (has_secret_name and bare == f"${{{variable}}}"):
                    yield os.environ.get(variable, "").strip()
            if has_secret_name:
                yield bare

    def _resolve(self, key: Key, value: Any) -> Any:
        """Return a setting's value with its ${VARIABLES} filled in, and made absolute if it is a path."""
        if key[0] == "hooks":
            return value  # The shell expands a hook's variables when it runs.
        if isinstance(value, list):
            return [self._resolve(key, inner) for inner in value]
        if isinstance(value, dict):
            if key[0] == "profiles":  # its variables matter only once it is chosen
                return {name: inner for name, inner in value.items() if not _VARIABLE.search(str(inner))}
            commands = {name: inner for name, inner in value.items() if name == "headers_helper"}  # as for a hook
            return {name: self._resolve(key, inner) for name, inner in value.items() if name not in commands} | commands
        if not isinstance(value, str):
            return value
        if unset := list_unset_variables(value):
            raise UsageError(f"{self.sources[key]}: {'.'.join(key)} needs ${{{unset[0]}}}, which is not set.")
        value = _VARIABLE.sub(lambda match: os.environ.get(match[1]) or (match[2] or "")[2:], value)
        if key in _PATHS and "\0" in value:
            raise UsageError(f"{self.sources[key]}: {'.'.join(key)} holds a NUL character.")
        return (self.bases[key] / os.path.expanduser(value)).resolve() if key in _PATHS else value  # noqa: PTH111

    def _explain_error(self, error: Any) -> tuple[Key, str]:
        """Return the place of one of pydantic's errors, and a sentence on it that names the source of the setting."""
        place = tuple(map(str, error["loc"]))
        if not place and "ctx" in error:  # A check across sections names its setting itself.
            return place, f"Settings: {error['ctx'].get('error')}."
        key = next((key for key in self.values if key[: len(place)] == place[: len(key)]), place)
        if error["type"] == "extra_forbidden":
            sections = (kind for kind in vars(schema).values() if hasattr(kind, "model_fields"))
            known = {name for kind in sections for name in kind.model_fields}
            close = difflib.get_close_matches(place[-1], _list_keys_beside(place) or known, 1)
            problem = "is not a setting" + (f". Did you mean {close[0]}?" if close else ".")
            if place[-1] in known:
                problem = "belongs in another section."
        elif error["type"] == "tuple_type":
            problem = "should be a list."
        elif key[-1] in ("threshold_tokens", "keep_recent_tool_results"):
            place, problem = key, 'should be a positive whole number or "auto".'
        elif "thresholds" in key and len(place) > len(key):
            place, problem = key, 'should be a share of the window, above 0 and up to 1, or "auto".'
        else:
            problem = re.sub(r"^(Value error, |Input )| or instance of \w+", "", error["msg"]) + "."
        return place, f"{self.sources.get(key, 'Settings')}: {'.'.join(place)} {problem}"


def list_unset_variables(text: str) -> list[str]:
    """Return the unset variables that a text names as ${NAME}, with no default as in ${NAME:-default}."""
    return [name for name, default in _VARIABLE.findall(text) if name not in os.environ and not default]


def fill_in_endpoint(llm: Llm) -> Llm:
    """Fill in what follows from the provider or the address. A provider's own key goes only to its own address."""
    named = llm.provider != "auto"
    if not named:
        llm = llm.model_copy(update={"provider": GENERIC})
    address = llm.base_url or PROVIDERS[llm.provider].address
    if llm.provider == "azure":
        return _locate_azure(llm, address)
    if llm.provider == "chatgpt" or PROVIDERS[llm.provider].cloud:
        return llm.model_copy(update={"base_url": address})
    if not address and llm.api_key:
        raise UsageError(
            "llm.api_key is set, but its server is not. Set llm.base_url or llm.provider in the same file."
        )
    host = find_provider_at(address)
    key = llm.api_key
    if host and not key:
        variable = PROVIDERS[host].key_variable
        elsewhere = host == "openai" and find_provider_at(os.environ.get("OPENAI_BASE_URL") or address) != "openai"
        key = "" if elsewhere else os.environ.get(variable, "").strip()
    # "openai-compatible" asks for chat completions. At a known address, it still gets that provider's quirks.
    provider = llm.provider
    if host and (not named or (provider == GENERIC and PROVIDERS[host].protocol == "chat")):
        provider = host
    return llm.model_copy(update={"base_url": address, "api_key": key, "provider": provider})


def _locate_azure(llm: Llm, address: str) -> Llm:
    """Fill in Azure's address and key from the environment. That key goes only to an address of Azure's."""
    own = os.environ.get("AZURE_OPENAI_ENDPOINT", "")
    address = address or own
    is_azures = origin(address) == origin(own) or origin(address)[1].endswith((".azure.com", ".azure.us"))
    key = llm.api_key
    if not key and is_azures:
        key = os.environ.get(PROVIDERS["azure"].key_variable, "")
    return llm.model_copy(update={"base_url": address, "api_key": key.strip()})


def _list_keys_beside(place: Key) -> list[str]:
    """Return the keys of the section that a setting is in, or none if that is not a plain section."""
    section: Any = Settings
    for name in place[:-1]:
        field = getattr(section, "model_fields", {}).get(name)
        section = field.annotation if field else None
    return list(getattr(section, "model_fields", ()))
