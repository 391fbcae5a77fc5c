"""From the command line's options to a running front end: settings, trust, the model, and which session."""

import asyncio
import functools
import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from pleat.config import loading, paths, trust
from pleat.config.loading import Configuration
from pleat.config.schema import Settings
from pleat.config.trust import Untrusted
from pleat.errors import UsageError
from pleat.frontends import headless
from pleat.frontends.keeping.starting import Tether
from pleat.frontends.onboarding import local, offers
from pleat.models import chatgpt
from pleat.replay import opening
from pleat.replay.importers import recording
from pleat.session import Session
from pleat.transcript import sessions, storage
from pleat.transcript.status import WayBack
from pleat.worktrees import worktree
from pleat_tools.support.text import one_line
from pleat_tools.support.workspace import repository_root


@dataclass(frozen=True)
class Options:
    prompt: str = ""
    file: Path | None = None
    profile: str | None = None
    model: str | None = None
    local: bool = False
    mode: str | None = None
    yes: bool = False
    latest: bool = False
    resume: str | None = None  # If it is empty, the user picks one.
    until: str | None = None
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    changes: Sequence[str] = ()  # KEY=VALUE pairs of settings
    worktree: str | None = None  # If it is empty, a name is made up.
    tether: Tether | None = None  # A chat has one.
    with_project: bool = True
    declined: Sequence[Path] = ()  # files whose trust the user has already been asked about


def run_headless(options: Options, stack: ExitStack, form: headless.Form) -> int:
    if not _has_model(config := _configure(options, stack)):
        raise UsageError(offers.HOW_TO.format(file=loading.user_file()))
    if options.resume == "":
        raise UsageError("With -p, --resume needs an id. See `pleat sessions`.")
    piped = headless.piped_input()
    prompt = options.prompt or ("" if piped else _default_prompt(options))
    if not prompt.strip() and not piped:
        raise UsageError("-p needs a prompt, as an argument or on standard input.")
    config = in_its_workspace(config, options, stack)
    session = Session(config, _resumed(options, config.settings), yes=options.yes)
    if options.until:
        session.set_goal(one_line(prompt or piped, 2000), options.until)
    return asyncio.run(headless.run(session, prompt, piped, form, needs_goal=bool(options.until)))


def chat(options: Options, stack: ExitStack) -> int:
    if not (tether := options.tether):
        how = offers.HOW_TO.format(file=loading.user_file())
        ready = options.local or _has_model(_configure(options, stack))
        raise UsageError("The chat needs a terminal. For scripts and pipes, use -p." if ready else how)
    if not tether.is_attached:  # Nobody can be asked, as under -p.
        if not _has_model(config := _configure(options, stack)):
            raise UsageError(offers.HOW_TO.format(file=loading.user_file()))
        return _run_chat(config, options, tether, stack)
    from pleat.frontends.tui import welcome

    try:
        config = _configure(options, stack)
    except Untrusted as untrusted:
        if (trusted := welcome.ask_to_trust(untrusted.file)) is None:
            return 0
        if trusted:
            trust.grant(untrusted.file)
        return chat(replace(options, with_project=trusted), stack)
    for file in (file for file in config.adopted.untrusted if file not in options.declined):
        if (trusted := welcome.ask_to_trust(file)) is None:
            return 0
        if trusted:
            trust.grant(file)
        return chat(replace(options, declined=(*options.declined, file)), stack)
    if not _has_model(config):
        match welcome.first_run():
            case "local":
                return chat(replace(options, local=True), stack)
            case "login":
                log_in()
                return chat(options, stack)
            case "sample":
                return play("sample", config.settings, options, stack)
            case dict(llm):
                loading.save_model(llm)
                return chat(options, stack)
        headless.tell(offers.HOW_TO.format(file=loading.user_file()))
        return 0
    if others := _to_keep_apart_from(options, config.settings):
        if (is_wanted := welcome.offer_worktree(others)) is None:
            return 0
        options = replace(options, worktree="" if is_wanted else None)
    return _run_chat(config, options, tether, stack)


def _to_keep_apart_from(options: Options, settings: Settings) -> list[str]:
    """The sessions that are running in the folder, if a new one could have a worktree instead."""
    is_new_here = options.worktree is None and options.resume is None and not options.latest
    can_have_one = is_new_here and repository_root(settings.agent_loop.cwd.resolve())
    return sessions.open_in_workspace(settings) if can_have_one else []


def _run_chat(config: Configuration, options: Options, tether: Tether, stack: ExitStack) -> int:
    from pleat.frontends.tui.app import ChatApp

    started_in = config.settings.agent_loop.cwd
    prompt, config = options.prompt or _default_prompt(options), in_its_workspace(config, options, stack)
    screen = ChatApp(config, _resumed(options, config.settings), prompt, options.yes, options.resume == "", tether)
    screen.session.presence.way_back = WayBack(
        keeper=tether.socket_name, folder=str(Path.cwd()), options=_again(options, config)
    )
    screen.quoted = "" if tether.is_attached else headless.input_if_piped_now()
    if options.until:
        screen.session.set_goal(one_line(prompt, 2000), options.until)
    tether.take_terminal()
    screen.run()
    if (
        screen.session.journal.is_used and config.settings.agent_loop.cwd == started_in
    ):  # A worktree has its own last word.
        named = f" --settings {options.file}" if options.file else ""
        headless.tell(f"To go on: pleat{named}{' --local' * options.local} --resume {screen.session.id}")
    return screen.return_code or 0


def _again(options: Options, config: Configuration) -> tuple[str, ...]:
    """The options that a resume is to have too. A key is not kept, and `--yes` is not given a second time."""
    single = {"settings": options.file, "profile": options.profile, "model": options.model, "mode": options.mode}
    repeated = {"allow": options.allow, "deny": options.deny, "set": options.changes}
    words = [f"--{name}={value}" for name, value in single.items() if value] + ["--local"] * options.local
    words += (f"--{name}={value}" for name, values in repeated.items() for value in values)
    return tuple(word for word in words if not any(secret in word for secret in config.secrets))


def in_its_workspace(
    config: Configuration, options: Options, stack: ExitStack, tell: Callable[[str], None] = headless.tell
) -> Configuration:
    """The worktree that the options name, or the one that a resumed session worked in. The stack's end tidies it."""
    root, name = config.settings.agent_loop.cwd.resolve(), options.worktree
    if name is None and options.resume:
        path = opening.locate(options.resume, config.settings)
        if (header := storage.header_of(path)) and sessions.is_of_project(path, config.settings):
            top, record = paths.worktree_record(Path(header.workspace))
            name = top.name if record else None
    if name is None and (own := worktree.Worktree.holding(root)):
        stack.enter_context(worktree.in_use(own.top))  # The user's shell is in it, so it stays.
    if name is None:
        return config
    transcripts = config.settings.context_compact.transcript_dir
    return config.at(stack.enter_context(worktree.entered(root, name, transcripts, tell)))


def set_up_a_model() -> int:
    from pleat.frontends.tui import welcome

    match welcome.first_run():
        case "login":
            log_in()
        case dict(llm):
            loading.save_model(llm)
        case _:
            raise UsageError(offers.HOW_TO.format(file=loading.user_file()))
    return 0


def log_in() -> None:
    headless.tell(f"Signed in as {asyncio.run(chatgpt.sign_in(headless.tell, takes_a_paste=True))}.")
    if not offers.take_up_chatgpt():
        headless.tell(f'To use it, set "llm": {json.dumps(offers.with_key("chatgpt"))} in {loading.user_file()}.')


def play(name: str | None, settings: Settings, options: Options, stack: ExitStack) -> int:
    from pleat.frontends.tui import player, welcome

    path = opening.locate(name, settings) if name else welcome.pick_session(list(sessions.of_workspace(settings, True)))
    if path and (events := player.PlayerApp(recording.load(path).events, path.name).run()):
        return chat(replace(options, resume=str(sessions.copy(events, settings, path))), stack)
    return 0


def _configure(options: Options, stack: ExitStack) -> Configuration:
    flags = loading.assignments(options.changes)
    permissions = flags.setdefault("permissions", {})
    for kind, listed_rules in (("allow", options.allow), ("deny", options.deny)):
        if listed_rules:
            earlier = permissions.get(kind, [])
            permissions[kind] = [*earlier, *listed_rules] if isinstance(earlier, list) else earlier
    if options.mode:
        permissions["mode"] = options.mode
    if options.local:
        loading.load(
            options.file, with_project=options.with_project, with_model=False
        )  # Faults show before a download.
        unset = dict.fromkeys(("context_window", "prices", "fast_model", "reasoning_effort"))
        served = _local_model(options.model, stack)
        flags["llm"] = {**unset, **flags.get("llm", {}), **served}
        flags.setdefault("context_compact", {})["summary_model"] = None
    elif options.model:
        flags.setdefault("llm", {})["model"] = options.model
    flags = {section: values for section, values in flags.items() if values != {}}
    return loading.load(options.file, options.profile, flags, with_project=options.with_project)


@functools.cache
def _local_model(name: str | None, stack: ExitStack) -> dict[str, str]:
    """The settings are read again after each question about trust, but the engine starts only once."""
    return stack.enter_context(local.served(name, headless.tell))


def _default_prompt(options: Options) -> str:
    return f"Make `{options.until}` pass." if options.until else ""


def _has_model(config: Configuration) -> bool:
    llm, sources = config.settings.llm, config.sources
    stated = [sources[key] for key in ("llm.base_url", "llm.provider", "llm.model") if key in sources]
    if not llm.is_complete and (named := [source for source in stated if source != "the environment"]):
        lacking = "llm.base_url or llm.provider" if llm.model else "llm.model"
        raise UsageError(f"{named[-1]} names only half of a model. Set {lacking} too.")
    return llm.is_complete


def _resumed(options: Options, settings: Settings) -> Path | None:
    if options.resume:
        return opening.resumable(opening.locate(options.resume, settings), settings)
    return sessions.latest(settings) if options.latest else None
