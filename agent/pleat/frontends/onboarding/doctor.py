"""`pleat doctor`: where each setting came from, and whether all that Pleat needs works."""

import re
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from pleat.commands.standalone import describe_set_up, probe_observer, probe_sandbox
from pleat.config import debug_log, paths
from pleat.config.loading import Configuration
from pleat.config.providers import traits
from pleat.config.providers.known import PROVIDERS
from pleat.config.schema import Llm, Settings
from pleat.context.context import Context
from pleat.errors import PleatError
from pleat.models import catalogue, refusals
from pleat.models.client import ApiModel
from pleat.models.errors import Quirk
from pleat.transcript.events import Reply, Setup, User
from pleat_tools.read_file import ReadFile
from pleat_tools.sandbox import overlays
from pleat_tools.sandbox.home import layer
from pleat_tools.support import ripgrep

APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_PADDING = "This line only makes the request long enough for the server to cache it. " * 90


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    text: str
    needed: bool = True

    def __str__(self) -> str:
        if self.ok:
            mark = "ok"
        elif self.needed:
            mark = "FAIL"
        else:
            mark = "note"
        return f"{mark:4}  {self.name:10} {self.text}"


async def examine(config: Configuration, show: Callable[[str], None]) -> bool:
    """Show each check as it is made. Returns whether all that is needed works."""
    is_well = True
    show("\n".join([*list_origins(config), ""]))
    found, left_out = describe_set_up(config)
    for text in found:
        show(str(Check("found", True, text)))
    for text in left_out:
        show(str(Check("left out", False, text, needed=False)))
    async for check in run_checks(config):
        show(str(check))
        is_well = is_well and (check.ok or not check.needed)
    return is_well


def list_origins(config: Configuration) -> list[str]:
    """Return a line for each setting that was given, with its value and its source. What may be secret is hidden."""
    lines = []
    for key, source in config.sources.items():
        if key == "llm.api_key" and not config.settings.llm.api_key:
            value = "(empty)"
        elif key.startswith(("mcp_servers", "profiles", "hooks")) or key.endswith("api_key"):
            value = "(set)"
        else:
            value = str(attrgetter(key)(config.settings))
            value = re.sub(r"(?<=//)[^/@]*@|[?].*", "", value)  # an address's password and query
        lines.append(f"{key} = {value}    from {source}")
    return lines or ["Every setting has its default."]


async def run_checks(config: Configuration) -> AsyncIterator[Check]:
    """Check the model, the sandbox, the record of changes and the programs, and yield each result."""
    settings = config.settings
    if settings.llm.is_complete:
        async for check in _check_model(settings):
            yield check
    else:
        yield Check("model", False, "None is set. Run `pleat` to choose one, or set llm.model and llm.base_url.")
    for check in _check_sandbox(settings):
        yield check
    yield await _check_observer(config)
    git, rg = shutil.which("git"), ripgrep.find_program()
    yield Check(
        "git", bool(git), git or "Not found, so worktrees and the undo of commits are off. Install git.", needed=False
    )
    yield Check("ripgrep", bool(rg), rg or "Not found. Install ripgrep for the grep and glob tools.")
    yield Check("debug log", True, str(debug_log.get_path()))


async def _check_observer(config: Configuration) -> Check:
    """Check whether the files that a command writes can be observed here."""
    if await probe_observer(config):
        return Check("changes", True, "Observed: the sandbox reports each file that a command writes.")
    text = "By snapshots: Pleat cannot observe writes here, so any change during a command counts as that command's."
    return Check("changes", False, text, needed=False)


def _check_sandbox(settings: Settings) -> Iterator[Check]:
    """Probe the sandbox, and yield what holds and how large its caches are."""
    if settings.permissions.sandbox == "off":
        yield Check("sandbox", False, "permissions.sandbox is off, so Pleat asks before each command.", needed=False)
        return
    name, results = probe_sandbox()
    if results and all(results.values()):
        yield Check("sandbox", True, f"{name}. Commands run without questions, but Pleat asks about new hosts.")
    else:
        state = f"Not every probe of {name} holds" if results else "There is none"
        advice = "" if name == "bubblewrap" else _advise_on_bubblewrap()
        yield Check("sandbox", False, f"{state}, so Pleat asks before each command. {advice}".strip(), needed=False)
    for sentence, holds in results.items():
        yield Check("probe", holds, f"{sentence}." if holds else f"Not so: {sentence}.", needed=False)
    if name == "bubblewrap" and not shutil.which("nsenter"):
        yield Check("network", False, "Commands have none at all. Install nsenter (util-linux).", needed=False)
    size = overlays.measure_size(paths.get_scratch_folder(settings.agent_loop.cwd.resolve()))
    text = (
        f"{size >> 20:,} MB in this project's sandbox; a layer holds {layer.CAP >> 30} GB. `pleat clean` removes them."
    )
    yield Check("caches", True, text)


def _advise_on_bubblewrap() -> str:
    """Return why bubblewrap is not in use and what to do about it, or "" if this is not Linux."""
    if sys.platform != "linux":
        return ""
    if not shutil.which("bwrap"):
        return "Install bubblewrap to run them without questions."
    if APPARMOR_SWITCH.exists() and APPARMOR_SWITCH.read_text().strip() == "1":
        return "bubblewrap is installed, but AppArmor blocks it. Troubleshooting, in the manual, has a profile for it."
    return "bubblewrap is installed, but this system or container allows it no user namespace."


async def _check_model(settings: Settings) -> AsyncIterator[Check]:
    """Check the key, then ask the model twice to check its answers, tool calls and caching, and yield each result."""
    llm = settings.llm
    provider = PROVIDERS[llm.provider]
    needs_key = bool(provider.key_variable) and llm.provider != "azure"
    missing = f"None. Set ${provider.key_variable} or llm.api_key." if provider.key_variable else "None is sent."
    yield Check("key", bool(llm.api_key) or not needs_key, "Set." if llm.api_key else missing)
    info = await catalogue.info(llm)
    model = ApiModel(llm)
    setup = Setup(
        model=llm.model,
        provider=llm.provider,
        system=_PADDING,
        tools=(ReadFile.definition(),),
        max_output=min(llm.max_completion_tokens or 2000, 2000, info.window // 4),
    )
    setup = setup.model_copy(
        update={
            "effort": llm.reasoning_effort,
            "quirks": provider.quirks,
            "recorded_traits": traits.find_traits(llm.provider, llm.model, llm.base_url),
        }
    )
    context = Context.of([setup, User(id=1, parent=0, text="Call read_file on README.md.")])
    try:
        first, second = [await _ask_adapting(model, context) for _ in range(2)]
    except PleatError as error:
        yield Check("model", False, f"{error}{await _suggest_models(llm)}")
    else:
        yield Check("model", True, f"{llm.model} answers.")
        called = bool(first.calls or second.calls)
        yield Check(
            "tool call", called, "Made." if called else "The model made none. Choose a model that can call tools."
        )
        cached = second.usage.cached
        advice = "None was reported. Long sessions cost less on a server that caches."
        yield Check("caching", cached > 0, f"{cached:,} tokens were cached." if cached else advice, needed=False)
    finally:
        await model.close()
    guessed = info.source == "default"
    text = f"{info.window:,} tokens, from {info.source}."
    if guessed:
        text += " Set llm.context_window if you know it."
    yield Check("window", not guessed, text, needed=False)


async def _ask_adapting(model: ApiModel, context: Context) -> Reply:
    """Return the model's reply, changing the request after each refusal that a session would adapt to."""
    while True:
        try:
            return await model.ask(context.request(), lambda event: None, retries=0)
        except Quirk as quirk:
            if not (remedy := refusals.find_remedy(quirk, context)):
                raise
            context.setup = context.setup.model_copy(update=remedy.changes)


async def _suggest_models(llm: Llm) -> str:
    """Return a sentence that lists the server's models if the chosen one is not among them, or else ""."""
    names = [str(entry["id"]) for entry in await catalogue.models(llm) or ()]
    return f" The server has: {', '.join(names[:12])}." if names and llm.model not in names else ""
