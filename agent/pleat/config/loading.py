"""Finding, trusting and merging settings files."""

import contextlib
import difflib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pleat.config import paths, schema
from pleat.config.providers import GENERIC, PROVIDERS, origin, provider_at
from pleat.config.schema import Llm, Settings
from pleat.config.trust import Untrusted, is_trusted
from pleat.errors import UsageError
from pleat_tools.support import files
from pleat_tools.support.values import ToolError

Key = tuple[str, ...]
FILE_LIMIT = 256_000  # bytes
_PATHS = [("context_compact", "transcript_dir"), ("agent_loop", "cwd"), ("permissions", "writable")]
_RULES = [("permissions", kind) for kind in ("allow", "ask", "deny", "unmasked")]
_ADDRESS, _PROVIDER, _KEY = ("llm", "base_url"), ("llm", "provider"), ("llm", "api_key")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET = re.compile(r"(key|token|secret|password|authorization)$", re.I)  # not KEY_FILE or TOKEN_URL


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    sources: dict[str, str] = field(default_factory=dict)  # where each key that is set came from
    files: tuple[Path, ...] = ()
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    named_file: Path | None = None  # by --settings
    with_project: bool = True

    def model(self, name: str, current: Llm) -> Llm:
        """The settings for a profile, or for another model at the server in use."""
        if name in self.settings.profiles:
            return self._load(name).llm
        same_server = (each.llm for each in self._endpoints() if each.llm.base_url == current.base_url)
        if configured := next((llm for llm in same_server if llm.model == name), None):
            return configured.model_copy(update={"reasoning_effort": current.reasoning_effort})
        # A window or a price in the settings was meant for the model that is named beside it.
        return current.model_copy(update={"model": name, "context_window": None, "prices": None})

    def summary_model(self, llm: Llm) -> str:
        """The model that writes summaries for another. A name counts only at the server that it was set for."""
        same_server = (each for each in self._endpoints() if each.llm.base_url == llm.base_url)
        named = next((each.context_compact.summary_model for each in same_server), None)
        return named or llm.fast_model or llm.model

    def _endpoints(self) -> Iterator[Settings]:
        """The settings in force, and then those that the files give with each profile and with none."""
        yield self.settings
        for profile in (*self.settings.profiles, None):
            with contextlib.suppress(UsageError):  # A profile that is not in use may lack a variable.
                yield self._load(profile)

    def _load(self, profile: str | None) -> Settings:
        return load(self.named_file, profile, with_project=self.with_project).settings


def user_file() -> Path:
    return paths.config() / "settings.json"


def project_file() -> Path | None:
    """./settings.json, unless it is another program's."""
    file = Path("settings.json").resolve()
    if not file.is_file() or file == user_file() or file.stat().st_size > FILE_LIMIT:
        return None
    try:
        given = _read(file)
    except UsageError:  # broken: is it meant for Pleat?
        return file if re.search(r"\b(llm|context_compact|agent_loop)\b", files.load_text(file, "replace")) else None
    return file if any(isinstance(given.get(section), dict) for section in Settings.model_fields) else None


def load(
    file: Path | None = None,
    profile: str | None = None,
    flags: dict[str, Any] | None = None,
    *,
    with_project: bool = True,
    with_model: bool = True,
) -> Configuration:
    """Later wins: the environment, the user's file, ./settings.json, `file`, the profile, `flags`."""
    found = [user_file()] if user_file().exists() else []
    if with_project and (project := project_file()) and not (file and file.resolve() == project):
        if not is_trusted(project):
            raise Untrusted(project)
        found.append(project)
    found += [file.absolute()] if file else []
    environment = {"base_url": os.environ.get("OPENAI_BASE_URL"), "api_key": os.environ.get("OPENAI_API_KEY")}
    merged = _Merged()
    if any(environment.values()):
        address = environment["base_url"] or PROVIDERS["openai"].address
        merged.add({"llm": {"base_url": address, "api_key": environment["api_key"] or ""}}, "the environment")
    for path in found:
        merged.add(_read(path), str(path), path.parent)
    if profile:
        merged.use_profile(profile)
    merged.add(flags or {}, "the command line", Path.cwd())
    read = tuple(path.resolve() for path in found)
    return replace(merged.finish(with_model), files=read, named_file=file, with_project=with_project)


def _read(file: Path) -> dict[str, Any]:
    try:
        if files.regular_size(file) > FILE_LIMIT:
            raise UsageError(f"{file} is over the limit of {FILE_LIMIT // 1000} kB for settings.")
        text = files.load_text(file).strip("\0") or "{}"
        given = _parse(text) if text.strip() else {}
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from error
    except ToolError as error:
        raise UsageError(str(error)) from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON: {str(error).replace('<string>:', 'line ')}") from error
    if not isinstance(given, dict):
        raise UsageError(f"{file} should hold one JSON object.")
    return {key: value for key, value in given.items() if key != "$schema"}


def _parse(text: str) -> Any:
    import json5  # takes comments and trailing commas

    return json5.loads(text, allow_duplicate_keys=False)


def _leaves(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    # A server is replaced whole: its headers must never meet another file's address.
    if isinstance(value, dict) and (value or not key) and not (len(key) == 2 and key[0] in ("mcp_servers", "profiles")):
        for name, inner in value.items():
            yield from _leaves(inner, (*key, name))
    else:
        yield key, value


class _Merged:
    """Settings as a flat table, so that each value remembers where it came from."""

    def __init__(self) -> None:
        self.values: dict[Key, Any] = {}
        self.sources: dict[Key, str] = {}
        self.bases: dict[Key, Path] = {}
        variables = ["ANTHROPIC_AUTH_TOKEN", *(provider.key_variable for provider in PROVIDERS.values())]
        self.secrets = {os.environ.get(name, "") for name in variables}

    def add(self, layer: dict[str, Any], source: str, base: Path = Path()) -> None:
        new = dict(_leaves(layer))
        self.secrets.update(self._secrets_in(layer))
        # A key goes only to the address that it was set beside, and a provider's name brings its own address.
        moved = _ADDRESS in new and origin(str(new[_ADDRESS])) != origin(self._address())
        if _ADDRESS not in new and new.get(_PROVIDER, GENERIC) not in (GENERIC, self.values.get(_PROVIDER)):
            moved = new[_PROVIDER] != "openai" or _KEY in new or self.sources.get(_ADDRESS) != "the environment"
        for stale in (_ADDRESS, _KEY, _PROVIDER) if moved else ():
            self.values.pop(stale, None)
        for key, value in new.items():
            joins = key in _RULES and isinstance(value, list) and isinstance(self.values.get(key), list)
            self.values[key] = self.values[key] + value if joins else value
            self.sources[key], self.bases[key] = source, base

    def _address(self) -> str:
        provider = PROVIDERS.get(str(self.values.get(_PROVIDER)), PROVIDERS[GENERIC])
        return str(self.values.get(_ADDRESS) or provider.address)

    def use_profile(self, name: str) -> None:
        if not isinstance(profile := self.values.get(("profiles", name)), dict):
            names = ", ".join(key[1] for key in self.values if key[0] == "profiles" and key[1:]) or "none"
            raise UsageError(f"There is no profile {name}. Profiles: {names}.")
        if profile.keys() & {"base_url", "provider"}:  # another endpoint: nothing of the first one carries over
            gone = [key for key in self.values if key[0] == "llm" or key[1:] == ("summary_model",)]
            self.values = {key: value for key, value in self.values.items() if key not in gone}
        self.add({"llm": profile}, f"profile {name}")

    def finish(self, with_model: bool) -> Configuration:
        tree: dict[str, Any] = {}
        for key, value in sorted(self.values.items(), key=lambda pair: -len(pair[0])):
            if not with_model and key[0] in ("llm", "mcp_servers"):
                continue
            branch = tree
            for name in key[:-1]:
                branch = branch.setdefault(name, {})
            branch[key[-1]] = branch.get(key[-1], {}) if value == {} else self._resolved(key, value)
        try:
            merged = Settings.model_validate(tree)
        except ValidationError as error:
            raise UsageError("\n".join(dict(map(self._explain, error.errors())).values())) from None
        merged = merged.model_copy(update={"llm": located(merged.llm)})
        self.secrets.update([merged.llm.api_key, *self._secrets_in(tree)])
        # Short or plain words such as "ollama" or "not-needed" are dummies, and hiding them would garble files.
        secrets = (s for s in self.secrets if len(s) >= 8 and not re.fullmatch(r"[a-z-]{,11}|.*\$\{\w+\}.*|[/~].*", s))
        sources = {".".join(key): self.sources[key] for key in self.values}
        return Configuration(merged, sources, secrets=frozenset(secrets))

    def _secrets_in(self, value: Any, name: str = "") -> Iterator[str]:
        if isinstance(value, dict):
            for inner_name, inner in value.items():
                yield from self._secrets_in(inner, inner_name)
        elif isinstance(value, list):
            yield from (secret for inner in value for secret in self._secrets_in(inner))
        elif isinstance(value, str):
            bare = value.strip().removeprefix("Bearer ")
            named = [
                v
                for v in _VARIABLE.findall(value)
                if _SECRET.search(v) or (_SECRET.search(name) and bare == f"${{{v}}}")
            ]
            yield from (os.environ.get(variable, "").strip() for variable in named)
            yield bare if _SECRET.search(name) else ""

    def _resolved(self, key: Key, value: Any) -> Any:
        if isinstance(value, list):
            return [self._resolved(key, inner) for inner in value]
        if isinstance(value, dict):
            if key[0] == "profiles":  # its variables matter only once it is chosen
                return {name: inner for name, inner in value.items() if not _VARIABLE.search(str(inner))}
            return {name: self._resolved(key, inner) for name, inner in value.items()}
        if not isinstance(value, str):
            return value
        for name in _VARIABLE.findall(value):
            if name not in os.environ:
                raise UsageError(f"{self.sources[key]}: {'.'.join(key)} needs ${{{name}}}, which is not set.")
        value = _VARIABLE.sub(lambda match: os.environ[match[1]], value)
        if key in _PATHS and "\0" in value:
            raise UsageError(f"{self.sources[key]}: {'.'.join(key)} holds a NUL character.")
        return (self.bases[key] / os.path.expanduser(value)).resolve() if key in _PATHS else value  # noqa: PTH111

    def _explain(self, error: Any) -> tuple[Key, str]:
        place = tuple(map(str, error["loc"]))
        key = next((key for key in self.values if key[: len(place)] == place[: len(key)]), place)
        if error["type"] == "extra_forbidden":
            sections = (kind for kind in vars(schema).values() if hasattr(kind, "model_fields"))
            known = {name for kind in sections for name in kind.model_fields}
            close = difflib.get_close_matches(place[-1], known, 1)
            problem = "is not a setting" + (f". Did you mean {close[0]}?" if close else ".")
            if close == [place[-1]]:
                problem = "belongs in another section."
        elif key[-1] in ("threshold_tokens", "keep_recent_tool_results"):
            place, problem = key, 'should be a positive whole number or "auto".'
        else:
            problem = re.sub(r"^(Value error, |Input )| or instance of \w+", "", error["msg"]) + "."
        return place, f"{self.sources.get(key, 'Settings')}: {'.'.join(place)} {problem}"


def located(llm: Llm) -> Llm:
    """Fill in what follows from the provider or the address. A provider's own key goes only to its own address."""
    address = llm.base_url or PROVIDERS[llm.provider].address
    if not address and llm.api_key:
        raise UsageError("llm.api_key is set, but not where it goes. Set llm.base_url or llm.provider beside it.")
    host = provider_at(address)
    key = llm.api_key
    if host and not key:
        variable = PROVIDERS[host].key_variable
        elsewhere = host == "openai" and provider_at(os.environ.get("OPENAI_BASE_URL") or address) != "openai"
        key = "" if elsewhere else os.environ.get(variable, "").strip()
    # "openai-compatible" asks for chat completions. At a known address, it still gets that provider's quirks.
    named = "provider" in llm.model_fields_set
    provider = (
        host if host and (not named or (llm.provider == GENERIC and PROVIDERS[host].protocol == "chat")) else None
    )
    return llm.model_copy(update={"base_url": address, "api_key": key, "provider": provider or llm.provider})


def assignments(pairs: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs as a layer of settings. A key with no section is one of context_compact's."""
    layer: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise UsageError(f"{pair} should be KEY=VALUE.")
        names = key.strip().split(".")
        if names[0] not in Settings.model_fields:
            names.insert(0, "context_compact")
        if len(names) == 1:
            raise UsageError(f"{key} is a section. Name a setting in it, as in {key}.NAME=VALUE.")
        section = layer
        for name in names[:-1]:
            if not isinstance(section := section.setdefault(name, {}), dict):
                raise UsageError(f"{key} lies inside a setting that is already set.")
        try:
            section[names[-1]] = json.loads(text)
        except ValueError:
            section[names[-1]] = text
    return layer


def save_model(llm: dict[str, str]) -> None:
    """Write the first run's choice to the user's file, keeping its other sections."""
    given = _read(user_file()) if user_file().exists() else {}
    paths.config().mkdir(mode=0o700, parents=True, exist_ok=True)
    if given:  # comments do not survive the rewrite
        user_file().replace(user_file().with_suffix(".json.bak"))
    user_file().touch()
    user_file().chmod(0o600)
    files.save(user_file(), json.dumps({**given, "llm": llm}, indent=2, ensure_ascii=False).encode() + b"\n")
