"""The command line. Each command imports what it needs when it runs, so that none pays for the others."""

import gc
import io
import json
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from pleat.config import loading, paths, trust
from pleat.config.claude_code import adoption
from pleat.config.loading import Configuration
from pleat.config.schema import Settings
from pleat.config.trust import Untrusted
from pleat.errors import PleatError, UsageError
from pleat.frontends import arguments
from pleat.frontends.keeping import starting, terminal
from pleat.masking.secrets import Secrets
from pleat.models import lazy_imports
from pleat.transcript import sessions, status, storage
from pleat.transcript.events import Event
from pleat.views.review import Review
from pleat.views.rows import make_printable


def main() -> None:
    """Set up the process, run its command line, and exit."""
    if "_ARGCOMPLETE" in os.environ:
        arguments.complete()
    # With the kitty protocol, five Chinese characters committed at once reach Textual as garbage.
    os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    # Starting up and resuming make many objects and little garbage. At the default pace, collecting takes a third.
    gc.set_threshold(200_000, 20, 50)
    lazy_imports.install()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An ASCII locale must not lose the answer.
    sys.exit(run(sys.argv[1:]))


def run(words: list[str]) -> int:
    """Run a command line, and return its exit status."""
    try:
        given = arguments.parse(words)
        given.line = words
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


def _run_chat(given: Namespace) -> int:
    """Run the chat, or with -p one turn with no screen, and return the exit status."""
    _refuse_wrong_options(given)
    if given.tasks:
        return _run_tasks(given)
    if given.worktree and len(given.worktree.split()) > 1:  # `--worktree "fix the cart"` names none.
        given.words = [given.worktree, *given.words]
        given.worktree = ""
    prompt = " ".join(filter(None, [given.printed, *given.words]))
    is_headless = given.printed is not None
    has_work = prompt.strip() or given.until
    if given.detach and (is_headless or given.resume == "" or not has_work):
        raise UsageError("--detach needs a prompt or --until. It cannot be used with -p, or with --resume and no id.")
    is_dumb = os.environ.get("TERM") == "dumb" and terminal.is_present()
    is_plain = not is_headless and not given.detach and (given.plain or is_dumb)
    is_chat = not (is_headless or is_plain) and (given.detach or terminal.is_present())
    if is_chat and given.resume == "":
        return _choose_and_resume(given)
    tether = starting.split(is_attached=not given.detach) if is_chat else None

    from pleat.frontends import launch

    options = launch.Options.take_from(given, prompt, tether)
    with ExitStack() as stack:
        if is_headless:
            return launch.run_headless(options, stack, given.form or "text")
        return launch.open_plain_chat(options, stack) if is_plain else launch.open_chat(options, stack)


def _refuse_wrong_options(given: Namespace) -> None:
    if given.form and given.printed is None:
        raise UsageError(f"{'--json' if given.form == 'json' else '--stream-json'} needs -p.")
    if given.output_schema and given.printed is None:
        raise UsageError("--output-schema needs -p.")
    if given.until is not None and not given.until.strip():
        raise UsageError("--until needs a command.")
    needs_transcript = given.latest or given.resume is not None or given.worktree is not None
    if given.no_session and (needs_transcript or given.detach or given.tasks):
        raise UsageError("You cannot use --no-session with --continue, --resume, --worktree, --detach or --tasks.")


def _run_tasks(given: Namespace) -> int:
    from pleat.frontends import launch

    is_for_one = given.printed is not None or given.worktree is not None or given.resume is not None
    if given.words or is_for_one or given.latest or given.local:
        raise UsageError("You cannot use --tasks with a prompt, -p, --worktree, --continue, --resume or --local.")
    return launch.start_tasks(given.tasks, launch.Options.take_from(given))


def _choose_and_resume(given: Namespace) -> int:
    """Let the user choose a session on the board, and go on with it under the rest of the command line."""
    from pleat.frontends import attaching
    from pleat.frontends.tui import board

    settings, options = _load_settings(given.file), _list_settings_option(given)
    if not (path := board.choose(settings, options)):
        return 0
    if status.read(path).state != "ended" or not sessions.is_of_project(path, settings):
        return attaching.attach(path.name, settings, options)
    end = given.line.index("--") if "--" in given.line else len(given.line)
    return attaching.restart([*given.line[:end], f"--resume={path}", *given.line[end:]])


def _run_board(given: Namespace) -> None:
    from pleat.frontends.tui import board

    _require_terminal("board")
    board.choose(_load_settings(given.file), _list_settings_option(given), given.everywhere, visits_all=True)


def _run_attach(given: Namespace) -> int:
    """Attach to the named session, or to the only one that is detached, or to one that the user chooses."""
    from pleat.frontends import attaching

    _require_terminal("attach")
    settings, options = _load_settings(given.file), _list_settings_option(given)
    if given.name:
        return attaching.attach(given.name, settings, options)
    everywhere = not attaching.list_detached(settings, everywhere=False)
    found = attaching.list_detached(settings, everywhere)
    if not found:
        raise UsageError("No session is detached. `pleat attach ID` resumes any that `pleat sessions` lists.")
    if len(found) == 1:
        return attaching.attach(found[0].path.name, settings, options)

    from pleat.frontends.tui import board

    path = board.choose(settings, options, everywhere)
    return attaching.attach(path.name, settings, options) if path else 0


def _require_terminal(command: str) -> None:
    if not terminal.is_present():
        raise UsageError(f"`pleat {command}` needs a terminal. `pleat sessions` shows how each session stands.")


def _list_settings_option(given: Namespace) -> list[str]:
    return [f"--settings={given.file.absolute()}"] if given.file else []


def _run_stop(given: Namespace) -> None:
    from pleat.frontends import attaching

    print(attaching.stop(given.name, _load_settings(given.file)))


def _run_replay(given: Namespace) -> int:
    """Play a recording on the screen, or print it in the form that was asked for."""
    tether = starting.split(is_attached=True) if not given.form and terminal.is_present() else None

    from pleat.frontends import launch
    from pleat.replay import atif, opening, printing

    settings = _load_settings(given.file)
    if tether:
        with ExitStack() as stack:
            return launch.play(given.name, settings, launch.Options(file=given.file, tether=tether), stack)
    if not given.name:
        raise UsageError("Name a file, a session's id, or sample.")
    path = opening.locate(given.name, settings)
    events = opening.load_events(path, _tell)
    if given.form == "html":
        print(_format_page(path, events, given.file), end="")
    elif given.form == "atif":
        print(json.dumps(atif.build_trajectory(events, path), indent=1))
    else:
        forms = {"plain": printing.render_plain, "stats": printing.render_stats, "requests": printing.render_requests}
        _print_lines(forms[given.form or "plain"](events))
    return 0


def _format_page(path: Path, events: list[Event], settings_file: Path | None) -> str:
    """Return a recording as a web page. It has a review only if it is a session of this project."""
    from pleat.commands.standalone import format_page

    config, found = _load_config(settings_file), None
    if sessions.is_of_project(path, config.settings):
        try:
            found = _build_review(path, config, "")
        except PleatError as error:
            _tell(f"The page has no review. {error}")
    return format_page(events, config, found)


def _build_review(path: Path, config: Configuration, scope: str) -> Review:
    """Return the review of a session, in its worktree if it had one."""
    from pleat.commands.standalone import build_review
    from pleat.frontends import launch

    with ExitStack() as stack:
        there = launch.enter_workspace(config, launch.Options(resume=str(path)), stack, only_looks=True)
        return build_review(path, there, scope)


def _run_review(given: Namespace) -> int:
    """Show what a session changed: on the review screen, or printed as Markdown or JSON."""
    tether = starting.split(is_attached=True) if not given.form and terminal.is_present() else None

    from pleat.frontends import launch
    from pleat.replay import opening
    from pleat.views import review, summary

    config = _load_config(given.file)
    path = opening.locate(given.name, config.settings) if given.name else sessions.find_latest(config.settings)
    if not (header := storage.read_header(path)):
        raise UsageError(f"{path} is not a Pleat transcript.")
    if not sessions.is_of_project(path, config.settings):
        folder = paths.map_to_checkout(Path(header.workspace)) if header.workspace else "another folder"
        raise UsageError(f"That session's files are in {folder}. Review it there.")
    if tether:
        options = launch.Options(f"/diff {given.scope}", given.file, resume=str(path), tether=tether)
        with ExitStack() as stack:
            return launch.open_chat(options, stack)
    found = _build_review(path, config, given.scope)
    print(review.format_json(found) if given.form == "json" else make_printable(summary.format_markdown(found)))
    return 0


def _run_simulate(given: Namespace) -> None:
    """Compare compaction settings on the named recordings, or with none, price all of the user's sessions."""
    from pleat.frontends import simulating

    if given.window is not None and given.window < 4000:
        raise UsageError("--window should be at least 4000.")
    settings = _load_settings(given.file)
    changed = _load_settings(given.file, given.changes).context_compact if given.changes else None
    if given.names:
        tried = {" ".join(given.changes): changed} if changed else {}
        simulating.compare(given.names, settings, tried, given.window, given.model or "")
    elif given.window or given.model:
        raise UsageError("--window and --model need a file to simulate. Without one, each recording's own are used.")
    else:
        simulating.print_own_bill(changed or settings.context_compact)


def _run_sessions(given: Namespace) -> None:
    found = list(sessions.list_in_project(_load_settings(given.file), given.everywhere))
    if given.search is not None:
        from pleat.transcript import search

        passages = search.search(found, given.search)
        found = [each for each in found if each.path in passages]
    if given.json:
        _print_lines(each.as_json() for each in found)
    else:
        nothing = "No sessions yet." if given.search is None else "No session has those words."
        _print_lines([make_printable(each.line(given.everywhere)) for each in found] or [nothing])


def _run_doctor(given: Namespace) -> int:
    """Print the doctor's checks, with secrets masked. Return 1 if something needed does not work."""
    import asyncio

    from pleat.frontends.onboarding import doctor

    config = loading.load(given.file, given.profile, {"llm": {"model": given.model}} if given.model else {})
    secrets = Secrets(config.secrets)
    is_well = asyncio.run(doctor.examine(config, lambda line: print(make_printable(secrets.mask(line)), flush=True)))
    return 0 if is_well else 1


def _run_clean(given: Namespace) -> None:
    """Remove this project's sandbox caches, and print how much room that freed."""
    from pleat_tools.sandbox import overlays
    from pleat_tools.sandbox.home import layer
    from pleat_tools.support.workspace import Workspace

    root = _load_settings(given.file).agent_loop.cwd.resolve()
    space = Workspace(root, paths.get_scratch_folder(root))
    before = overlays.measure_size(space.scratch)
    if not layer.throw_away(space.home_layers):
        raise UsageError("A session of this project is using its caches. End it, and try again.")
    overlays.remove(space.cache)
    print(f"Removed {(before - overlays.measure_size(space.scratch)) >> 20:,} MB.")


def _run_trust(given: Namespace) -> None:
    """Trust this project's settings, rules, hooks and MCP servers as they are now, and print what was trusted."""
    own = loading.find_project_file()
    if own:
        trust.grant(own)
    root = _load_settings(given.file).agent_loop.cwd.resolve()
    others = adoption.adopt(root)
    had_held_rules = paths.get_held_rules_file(root).exists()
    if had_held_rules:
        paths.get_held_rules_file(root).unlink()
        _print_lines(["The project's rules now come from its files again."])
    for file in others.untrusted:
        trust.grant(file)
    from pleat.commands.standalone import approve_servers

    changed = approve_servers(root)
    _print_lines(make_printable(f"Trusted what `{command}` now runs.") for command in changed)
    trusted = [*others.trusted, *others.untrusted]
    if own:
        trusted.insert(0, own)
    if not trusted and not had_held_rules and not changed:
        nothing = "This folder has no settings.json for Pleat, no .mcp.json, and no hooks in .claude."
        raise UsageError(" ".join(others.left_out) or nothing)
    _print_lines(make_printable(f"Trusted {file}, until it changes.") for file in trusted)


def _run_login(given: Namespace) -> None:
    from pleat.frontends import launch
    from pleat.models import chatgpt

    if given.out:
        unconfirmed = "Signed out here. OpenAI has not confirmed it, so disconnect Pleat in ChatGPT's settings too."
        print("Signed out." if chatgpt.sign_out() else unconfirmed)
    else:
        launch.log_in()


def _run_acp(given: Namespace) -> int:
    import asyncio

    from pleat.frontends import launch
    from pleat.frontends.acp import server

    if given.set_up:
        return launch.set_up_a_model()
    asyncio.run(server.serve(given.file, given.profile, given.model))
    return 0


def _run_completion(given: Namespace) -> None:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["pleat"], shell=given.shell))


_COMMANDS: dict[str, Callable[[Namespace], int | None]] = {
    "chat": _run_chat,
    "board": _run_board,
    "attach": _run_attach,
    "stop": _run_stop,
    "review": _run_review,
    "replay": _run_replay,
    "simulate": _run_simulate,
    "sessions": _run_sessions,
    "doctor": _run_doctor,
    "clean": _run_clean,
    "trust": _run_trust,
    "login": _run_login,
    "acp": _run_acp,
    "completion": _run_completion,
}


def _load_settings(file: Path | None, changes: Iterable[str] = ()) -> Settings:
    return _load_config(file, changes).settings


def _load_config(file: Path | None, changes: Iterable[str] = ()) -> Configuration:
    """Load the configuration for looking at old sessions. That needs no key, so untrusted files are left out."""
    flags = loading.parse_assignments(changes)
    try:
        return loading.load(file, flags=flags, with_model=False)
    except Untrusted as untrusted:
        _tell(f"{untrusted.file} is left out until `pleat trust`.")
        return loading.load(file, flags=flags, with_model=False, with_project=False)


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def _tell(text: str) -> None:
    print(make_printable(text), file=sys.stderr)
