"""From the command line's options to a running front end: settings, trust, the model, and which session."""

import asyncio
import functools
import json
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path

from pleat.config import loading, paths, trust
from pleat.config.loading import Configuration
from pleat.config.output_schema import OutputSchema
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
from pleat.views.rows import make_printable
from pleat.worktrees import worktree
from pleat_tools.support import locks
from pleat_tools.support.text import one_line
from pleat_tools.support.workspace import find_repository_root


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
    output_schema: Path | None = None
    append_system_prompt: str = ""
    no_session: bool = False
    queue: bool = False  # It is a task of a list.
    tether: Tether | None = None  # A chat has one.
    with_project: bool = True
    declined: Sequence[Path] = ()  # files whose trust the user has already been asked about

    @classmethod
    def take_from(cls, given: Namespace, prompt: str = "", tether: Tether | None = None) -> "Options":
        """Return the options that a parsed command line has."""
        shared = {name: value for name, value in vars(given).items() if name in cls.__annotations__}
        return cls(prompt, **shared, tether=tether)

    def list_lasting_words(self) -> list[str]:
        """Return, as words of a command line, the options that hold for a session whatever its prompt is."""
        single = {"settings": self.file, "profile": self.profile, "model": self.model, "mode": self.mode}
        single["append-system-prompt"] = self.append_system_prompt
        words = [f"--{name}={value}" for name, value in single.items() if value]
        words += [f"--{name}" for name, is_on in {"local": self.local, "queue": self.queue}.items() if is_on]
        for name, values in {"allow": self.allow, "deny": self.deny, "set": self.changes}.items():
            words += [f"--{name}={value}" for value in values]
        return words


def start_tasks(file: Path, options: Options) -> int:
    """Start each unticked item of a checklist that has not been started before, and return the exit status."""
    from pleat.frontends import tasks
    from pleat.worktrees.tasks import read_tasks

    with ExitStack() as stack:
        settings = _configure_with_model(options, stack).settings
    words = options.list_lasting_words() + (["--yes"] if options.yes else [])
    listed = read_tasks(file)
    checkout = find_repository_root(settings.agent_loop.cwd.resolve())
    if listed and checkout and not settings.worktree.setup and (installs := worktree.list_installs(checkout)):
        headless.tell(
            f"warning: The tasks' worktrees will have no {', '.join(installs)}, so their checks may fail. "
            'Give the command that installs it, as in --set worktree.setup="npm ci".'
        )
    for task in listed:
        is_new = tasks.start_once(task, settings.agent_loop.cwd.resolve(), words, options.until or "")
        print(make_printable(f"{'Started' if is_new else 'Started before'}: {task.title}"), flush=True)
    most, budget = settings.agent_loop.max_parallel, settings.agent_loop.max_cost
    if listed and budget:
        print(f"Each task may spend ${budget:,.2f}, which makes ${budget * len(listed):,.2f} in all.")
    print(f"Pleat runs at most {most} at a time. To see them: pleat board" if listed else "Every item is ticked.")
    return 0


def run_headless(options: Options, stack: ExitStack, form: headless.Form) -> int:
    """Run one turn with no screen, on the prompt and any piped input, and return the exit status."""
    config = _configure_with_model(options, stack)
    if options.resume == "":
        raise UsageError("With -p, --resume needs an id. See `pleat sessions`.")
    piped = headless.read_piped_input()
    prompt = options.prompt
    if not prompt and not piped:
        prompt = _make_default_prompt(options)
    if not prompt.strip() and not piped:
        raise UsageError("-p needs a prompt, as an argument or on standard input.")
    config = enter_workspace(config, options, stack)
    out = sys.stdout
    stack.enter_context(redirect_stdout(sys.stderr))  # What a plugin prints is no part of the answer.
    session = Session(config, _find_transcript_to_resume(options, config.settings), yes=options.yes)
    if options.until:
        session.set_goal(one_line(prompt or piped, 2000), options.until)
    needs_json = bool(options.output_schema)
    return asyncio.run(headless.run(session, prompt, piped, form, out, bool(options.until), needs_json))


def open_plain_chat(options: Options, stack: ExitStack) -> int:
    """Run the chat that has no screen of its own, and return the exit status."""
    from pleat.frontends.plain import PlainChat

    config = _configure_with_model(options, stack)
    if options.resume == "":
        raise UsageError("In the plain chat, --resume needs an id. See `pleat sessions`.")
    config = enter_workspace(config, options, stack)
    chat = PlainChat(config, _find_transcript_to_resume(options, config.settings, prefers_chat=True), options.yes)
    prompt = options.prompt or _make_default_prompt(options)
    if options.until:
        chat.session.set_goal(one_line(prompt, 2000), options.until)
    return asyncio.run(chat.run(prompt))


def open_chat(options: Options, stack: ExitStack) -> int:
    """Open the chat, after any questions that must come first, and return the exit status."""
    tether = options.tether
    if not tether:
        if options.local or _has_model(_configure(options, stack)):
            raise UsageError("The chat needs a terminal. For scripts and pipes, use -p.")
        raise UsageError(_explain_set_up())
    if not tether.is_attached:  # Nobody can be asked, as under -p.
        return _run_chat(_configure_with_model(options, stack), options, tether, stack)
    return _ask_then_chat(options, tether, stack)


def _ask_then_chat(options: Options, tether: Tether, stack: ExitStack) -> int:
    """Ask about trust, a model and a worktree where need be, then run the chat and return the exit status.

    An answer about trust or the model changes the settings, so `open_chat` starts again after it.
    """
    from pleat.frontends.tui import welcome

    try:
        config = _configure(options, stack)
    except Untrusted as untrusted:
        trusted = _ask_and_grant_trust(untrusted.file)
        if trusted is None:
            return 0
        return open_chat(replace(options, with_project=trusted), stack)
    unasked = [file for file in config.adopted.untrusted if file not in options.declined]
    if unasked:
        if _ask_and_grant_trust(unasked[0]) is None:
            return 0
        return open_chat(replace(options, declined=(*options.declined, unasked[0])), stack)
    if not _has_model(config):
        return _start_first_run(config, options, stack)
    if others := _list_rival_sessions(options, config.settings):
        is_wanted = welcome.offer_worktree(others)
        if is_wanted is None:
            return 0
        options = replace(options, worktree="" if is_wanted else None)
    return _run_chat(config, options, tether, stack)


def _ask_and_grant_trust(file: Path) -> bool | None:
    """Ask whether to trust a file, and record a yes. Return the answer, or None if the user quit."""
    from pleat.frontends.tui import welcome

    trusted = welcome.ask_to_trust(file)
    if trusted:
        trust.grant(file)
    return trusted


def _start_first_run(config: Configuration, options: Options, stack: ExitStack) -> int:
    """Let a user with no model choose one and chat, or watch the sample. Return the exit status."""
    from pleat.frontends.tui import welcome

    match welcome.ask_for_model():
        case "local":
            return open_chat(replace(options, local=True), stack)
        case "login":
            log_in()
            return open_chat(options, stack)
        case "sample":
            return play("sample", config.settings, options, stack)
        case dict(llm):
            loading.save_model(llm)
            return open_chat(options, stack)
    headless.tell(_explain_set_up())
    return 0


def _explain_set_up() -> str:
    """Return the advice for a user who has no model yet."""
    return offers.HOW_TO.format(file=loading.get_user_file())


def _list_rival_sessions(options: Options, settings: Settings) -> list[str]:
    """Return the ids of the sessions running in this folder, if the new one could have a worktree instead."""
    is_new_here = options.worktree is None and options.resume is None and not options.latest
    can_have_one = is_new_here and find_repository_root(settings.agent_loop.cwd.resolve())
    return sessions.list_running_ids(settings) if can_have_one else []


def _run_chat(config: Configuration, options: Options, tether: Tether, stack: ExitStack) -> int:
    """Run the chat's screen until it closes, say how to resume, and return the exit status."""
    from pleat.frontends.tui.app import ChatApp

    started_in = config.settings.agent_loop.cwd
    prompt = options.prompt or _make_default_prompt(options)
    config = enter_workspace(config, options, stack)
    resumed = _find_transcript_to_resume(options, config.settings, prefers_chat=True)
    screen = ChatApp(config, resumed, prompt, options.yes, tether)
    presence = screen.session.presence
    # A resume gets no key and no `--yes`.
    kept = (word for word in options.list_lasting_words() if not any(secret in word for secret in config.secrets))
    presence.way_back = WayBack(keeper=tether.socket_name, folder=str(Path.cwd()), options=tuple(kept))
    if options.queue:
        presence.join_queue(started_in.resolve(), config.settings.agent_loop.max_parallel, has_work=bool(prompt))
    screen.quoted = "" if tether.is_attached else headless.read_input_if_piped_now()
    if options.until:
        screen.session.set_goal(one_line(prompt, 2000), options.until)
    tether.take_terminal()
    screen.run()
    is_in_worktree = config.settings.agent_loop.cwd != started_in  # A worktree has its own last word.
    if screen.session.journal.is_used and screen.session.is_saved and not is_in_worktree:
        settings_flag = f" --settings {options.file}" if options.file else ""
        local_flag = " --local" if options.local else ""
        headless.tell(f"To go on: pleat{settings_flag}{local_flag} --resume {screen.session.id}")
    return screen.return_code or 0


def enter_workspace(
    config: Configuration, options: Options, stack: ExitStack, only_looks: bool = False
) -> Configuration:
    """Enter the session's worktree, if it has one, and return the configuration for working there.

    That is the worktree that the options name, or the one that a resumed session worked in. Closing the stack tidies
    it. Whoever `only_looks` may enter beside a session, and is told nothing on leaving.
    """
    root = config.settings.agent_loop.cwd.resolve()
    name = options.worktree
    if name is None and options.resume:
        path = opening.locate(options.resume, config.settings)
        if (header := storage.read_header(path)) and sessions.is_of_project(path, config.settings):
            top, record = paths.find_worktree_record(Path(header.workspace))
            name = top.name if record else None
    if name is None and (own := worktree.Worktree.find_holding(root)):
        stack.enter_context(worktree.hold_lock(own.top))  # The user's shell is in it, so it stays.
        if not only_looks:
            stack.enter_context(worktree.claim(own.top))
    if name is None:
        return config
    transcripts = config.settings.context_compact.transcript_dir
    tell = (lambda text: None) if only_looks else headless.tell
    return config.at(stack.enter_context(worktree.enter_worktree(root, name, transcripts, tell, only_looks)))


def set_up_a_model() -> int:
    """Let the user choose a model or sign in, and save that, without starting a chat."""
    from pleat.frontends.tui import welcome

    match welcome.ask_for_model():
        case "login":
            log_in()
        case dict(llm):
            loading.save_model(llm)
        case _:
            raise UsageError(_explain_set_up())
    return 0


def log_in() -> None:
    """Sign in with ChatGPT, and make its plan the model if the user has none yet."""
    headless.tell(f"Signed in as {asyncio.run(chatgpt.sign_in(headless.tell, takes_a_paste=True))}.")
    if not offers.take_up_chatgpt():
        headless.tell(
            f'To use it, set "llm": {json.dumps(offers.build_llm_settings("chatgpt"))} in {loading.get_user_file()}.'
        )


def play(name: str | None, settings: Settings, options: Options, stack: ExitStack) -> int:
    """Play a recording, and open a chat if the user forks it. With no `name`, the user picks one."""
    from pleat.frontends.tui import player, welcome

    path = (
        opening.locate(name, settings)
        if name
        else welcome.pick_session(list(sessions.list_in_workspace(settings, True)))
    )
    if not path:
        return 0
    forked_events = player.PlayerApp(recording.load(path).events, path.name).run()
    if not forked_events:
        return 0
    return open_chat(replace(options, resume=str(sessions.copy(forked_events, settings, path))), stack)


def _configure_with_model(options: Options, stack: ExitStack) -> Configuration:
    """Load the configuration, and raise UsageError if it names no model."""
    config = _configure(options, stack)
    if not _has_model(config):
        raise UsageError(_explain_set_up())
    return config


def _configure(options: Options, stack: ExitStack) -> Configuration:
    """Load the settings with the command line's options on top. With --local, also start the model's server."""
    flags = loading.parse_assignments(options.changes)
    permissions = flags.setdefault("permissions", {})
    for kind, listed_rules in (("allow", options.allow), ("deny", options.deny)):
        if listed_rules:
            earlier = permissions.get(kind, [])
            permissions[kind] = [*earlier, *listed_rules] if isinstance(earlier, list) else earlier
    if options.mode:
        permissions["mode"] = options.mode
    if options.local:
        # Faults in the settings should show before a download.
        loading.load(options.file, with_project=options.with_project, with_model=False)
        unset = dict.fromkeys(("context_window", "prices", "fast_model", "reasoning_effort"))
        served = _start_local_model(options.model, stack)
        flags["llm"] = {**unset, **flags.get("llm", {}), **served}
        flags.setdefault("context_compact", {})["summary_model"] = None
    elif options.model:
        flags.setdefault("llm", {})["model"] = options.model
    flags = {section: values for section, values in flags.items() if values != {}}
    if options.no_session:
        flags.setdefault("context_compact", {})["transcript_dir"] = _make_unsaved_folder(stack)
    return replace(
        loading.load(options.file, options.profile, flags, with_project=options.with_project),
        names_model=bool(options.profile or flags.get("llm")),
        appended_prompt=options.append_system_prompt,
        output_schema=OutputSchema.load(options.output_schema) if options.output_schema else None,
        saves_session=not options.no_session,
    )


def _make_unsaved_folder(stack: ExitStack) -> str:
    """Return a folder that lasts as long as `stack`. Remove any that a killed process has left."""
    cache = paths.get_cache_folder()
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locks.hold(cache):  # A new folder must not be taken for one that was left.
        for old in cache.glob("unsaved-*"):
            if not locks.is_held(old / "lock"):
                shutil.rmtree(old, ignore_errors=True)
        folder = tempfile.mkdtemp(prefix="unsaved-", dir=cache)
        stack.enter_context(locks.hold_if_free(Path(folder, "lock")))
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def _start_local_model(name: str | None, stack: ExitStack) -> dict[str, str]:
    """Start the local model's server once, and return its `llm` settings.

    It is cached because the settings are read again after each question about trust.
    """
    return stack.enter_context(local.serve_model(name, headless.tell))


def _make_default_prompt(options: Options) -> str:
    return f"Make `{options.until}` pass." if options.until else ""


def _has_model(config: Configuration) -> bool:
    """Return whether a model is set up. Raise UsageError if the user's settings name only half of one."""
    llm, sources = config.settings.llm, config.sources
    stated = [sources[key] for key in ("llm.base_url", "llm.provider", "llm.model") if key in sources]
    named = [source for source in stated if source != "the environment"]
    if named and not llm.is_complete:
        lacking = "llm.base_url or llm.provider" if llm.model else "llm.model"
        raise UsageError(f"{named[-1]} names only half of a model. Set {lacking} too.")
    return llm.is_complete


def _find_transcript_to_resume(options: Options, settings: Settings, prefers_chat: bool = False) -> Path | None:
    """Return the transcript that --resume or --continue asks for, or None for a new session."""
    if options.resume:
        return opening.make_resumable(opening.locate(options.resume, settings), settings)
    return sessions.find_latest(settings, prefers_chat) if options.latest else None
