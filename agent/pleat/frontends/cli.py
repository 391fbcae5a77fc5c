"""The command line. Each command imports what it needs when it runs, so that none pays for the others."""

import gc
import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from pleat.config import loading, other_agents, paths, trust
from pleat.config.loading import Configuration
from pleat.config.schema import Settings
from pleat.config.trust import Untrusted
from pleat.errors import PleatError, UsageError
from pleat.frontends import arguments
from pleat.masking.secrets import Secrets
from pleat.transcript import sessions, storage
from pleat.transcript.events import Event
from pleat.views.rows import printable


def main() -> None:
    if "_ARGCOMPLETE" in os.environ:
        arguments.complete()
    # With the kitty protocol, five Chinese characters committed at once reach Textual as garbage.
    os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    # Starting up and resuming make many objects and little garbage. At the default pace, collecting takes a third.
    gc.set_threshold(200_000, 20, 50)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An ASCII locale must not lose the answer.
    sys.exit(run(sys.argv[1:]))


def run(words: list[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        given = arguments.parse(words)
        return _COMMANDS[given.command](given) or 0
    except PleatError as error:
        _tell(str(error))
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # Python would complain once more as it flushes stdout on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        _tell(f"{error.filename or 'Error'}: {error.strerror or error}.")
        return 1


def _chat(given: Namespace) -> int:
    from pleat.frontends import launch

    if given.form and given.printed is None:
        raise UsageError(f"{'--json' if given.form == 'json' else '--stream-json'} goes with -p.")
    if given.until is not None and not given.until.strip():
        raise UsageError("--until needs a command.")
    prompt = " ".join(filter(None, [given.printed, *given.words]))
    shared = {name: value for name, value in vars(given).items() if name in launch.Options.__annotations__}
    options = launch.Options(prompt, **shared)
    with ExitStack() as stack:
        if given.printed is None:
            return launch.chat(options, stack)
        return launch.run_headless(options, stack, given.form or "text")


def _replay(given: Namespace) -> int:
    from pleat.frontends import launch
    from pleat.replay import printing

    settings = _stored_settings(given.file)
    if not given.form and sys.stdout.isatty() and sys.stdin.isatty():
        with ExitStack() as stack:
            return launch.play(given.name, settings, launch.Options(file=given.file), stack)
    if not given.name:
        raise UsageError("Name a file, a session's id, or sample.")
    _print(getattr(printing, given.form or "plain")(_events(given.name, settings)))
    return 0


def _review(given: Namespace) -> int:
    from pleat.frontends import launch
    from pleat.replay import opening
    from pleat.session import review_of
    from pleat.views import review

    settings = _stored_settings(given.file)
    path = opening.locate(given.name, settings) if given.name else sessions.latest(settings)
    if not (header := storage.header_of(path)):
        raise UsageError(f"{path} is not a Pleat transcript.")
    if not storage.belongs_to(path, settings.agent_loop.cwd.resolve()):
        raise UsageError(f"That session's files are in {header.workspace or 'another folder'}. Review it there.")
    if not given.form and sys.stdout.isatty() and sys.stdin.isatty():
        with ExitStack() as stack:
            return launch.chat(launch.Options(f"/diff {given.scope}", given.file, resume=str(path)), stack)
    found = review_of(path, _stored_config(given.file), given.scope)
    print(review.as_json(found) if given.form == "json" else printable(review.as_markdown(found)))
    return 0


def _simulate(given: Namespace) -> None:
    import asyncio

    from pleat.replay import simulate

    if given.window is not None and given.window < 4000:
        raise UsageError("--window should be at least 4000.")
    settings = _stored_settings(given.file)
    tried = simulate.presets(settings.context_compact)
    if given.changes:
        tried[" ".join(given.changes)] = _stored_settings(given.file, given.changes).context_compact
    recordings = [_events(name, settings) for name in given.names]
    windows = sorted({given.window or simulate.window_of(events) for events in recordings})
    print(f"In a window of {' or '.join(f'{window:,}' for window in windows)} tokens. --window changes that.\n")
    _print(simulate.table(asyncio.run(simulate.compare(recordings, tried, given.window))))
    print(simulate.LEGEND)


def _sessions(given: Namespace) -> None:
    found = sessions.of_workspace(_stored_settings(given.file), given.everywhere)
    _print([printable(each.line(given.everywhere)) for each in found] or ["No sessions yet."])


def _doctor(given: Namespace) -> int:
    import asyncio

    from pleat.frontends.onboarding import doctor

    config = loading.load(given.file, given.profile, {"llm": {"model": given.model}} if given.model else {})
    secrets = Secrets(config.secrets)
    is_well = asyncio.run(doctor.examine(config, lambda line: print(printable(secrets.mask(line)), flush=True)))
    return 0 if is_well else 1


def _clean(given: Namespace) -> None:
    from pleat_tools.sandbox import home, overlays
    from pleat_tools.support.workspace import Workspace

    root = _stored_settings(given.file).agent_loop.cwd.resolve()
    space = Workspace(root, paths.scratch(root))
    before = overlays.size_of(space.scratch)
    if not home.throw_away(space.home_layers):
        raise UsageError("A session of this project is using its caches. End it, and try again.")
    overlays.remove(space.cache)
    print(f"Removed {(before - overlays.size_of(space.scratch)) >> 20:,} MB.")


def _trust(given: Namespace) -> None:
    own = loading.project_file()
    if own:
        trust.grant(own)
    root = _stored_settings(given.file).agent_loop.cwd.resolve()
    others = other_agents.adopt(root)
    if had_held_rules := paths.held_rules(root).exists():
        paths.held_rules(root).unlink()
        _print(["The project's rules are again those that its files have."])
    for file in others.untrusted:
        trust.grant(file)
    if not (trusted := [*filter(None, [own]), *others.layers, *others.untrusted]) and not had_held_rules:
        nothing = "This folder has no settings.json for Pleat, no .mcp.json, and no hooks in .claude."
        raise UsageError(" ".join(others.left_out) or nothing)
    _print(printable(f"Trusted {file}, until it changes.") for file in trusted)


def _login(given: Namespace) -> None:
    from pleat.frontends import launch
    from pleat.models import chatgpt

    if given.out:
        chatgpt.sign_out()
        print("Signed out.")
    else:
        launch.log_in()


def _acp(given: Namespace) -> None:
    import asyncio

    from pleat.frontends.acp import server

    asyncio.run(server.serve(given.file, given.profile, given.model))


def _completion(given: Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["pleat"], shell=given.shell))


_COMMANDS: dict[str, Callable[[Namespace], int | None]] = {
    "chat": _chat,
    "review": _review,
    "replay": _replay,
    "simulate": _simulate,
    "sessions": _sessions,
    "doctor": _doctor,
    "clean": _clean,
    "trust": _trust,
    "login": _login,
    "acp": _acp,
    "completion": _completion,
}


def _stored_settings(file: Path | None, changes: Iterable[str] = ()) -> Settings:
    return _stored_config(file, changes).settings


def _stored_config(file: Path | None, changes: Iterable[str] = ()) -> Configuration:
    """Settings for looking at old sessions, which needs no key, and so no trust."""
    flags = loading.assignments(changes)
    try:
        return loading.load(file, flags=flags, with_model=False)
    except Untrusted as untrusted:
        _tell(f"{untrusted.file} is left out until `pleat trust`.")
        return loading.load(file, flags=flags, with_model=False, with_project=False)


def _events(name: str, settings: Settings) -> list[Event]:
    from pleat.replay import opening
    from pleat.replay.importers import recording

    loaded = recording.load(opening.locate(name, settings))
    if loaded.skipped:
        _tell(f"{name}: skipped {loaded.skipped} unknown or damaged entries.")
    return loaded.events


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr)
