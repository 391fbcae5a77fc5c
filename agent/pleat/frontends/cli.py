"""The command line. Each command imports what it needs when it runs, so that none pays for the others."""

import contextlib
import gc
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from pleat.config import loading, trust
from pleat.config.trust import Untrusted
from pleat.config.version import VERSION
from pleat.errors import PleatError, UsageError
from pleat.frontends.onboarding import doctor
from pleat.replay import opening, printing, simulate
from pleat.replay.importers import recording
from pleat.transcript import sessions

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from pleat.config.loading import Configuration
    from pleat.config.schema import Settings
    from pleat.transcript.events import Event

F = TypeVar("F", bound=Callable[..., Any])
_TAKES_A_VALUE = ("-p", "--print", "--settings", "--profile", "--model", "--resume", "-r", "--mode")


class Commands(click.Group):
    """With no command's name among the arguments, they are the chat's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for n, (before, word) in enumerate(zip(["", *args], args, strict=False)):
            if word in ("--", "-p", "--print"):
                prompt = "".join(args[n + 1 : n + 2])
                if word != "--" and re.match(r"-[^=]*\s", prompt):  # a list, say, and no option
                    args = [*args[: n + 1], *args[n + 2 :], "--", prompt]
                break
            if before not in _TAKES_A_VALUE and not word.startswith("-"):
                if word in self.commands.keys() - {"chat"}:
                    return super().parse_args(ctx, [word, *args[:n], *args[n + 1 :]])
                break
        return super().parse_args(ctx, args if ctx.resilient_parsing and not args else ["chat", *args])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        if incomplete.startswith("-"):
            return chat.shell_complete(click.Context(chat), incomplete)
        return super().shell_complete(ctx, incomplete)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PleatError as error:
            _tell(str(error))
            ctx.exit(error.exit_status)
        except OSError as error:
            if isinstance(error, BrokenPipeError):  # click ends quietly on this
                raise
            _tell(f"{error.filename or 'Error'}: {error.strerror or error}.")
            ctx.exit(1)


class Chat(click.Command):
    """Stands for `pleat` itself in the help."""

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        return super().make_context("pleat", args, help_option_names=["-h", "--help"], **extra)

    def format_usage(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_usage("pleat", "[OPTIONS] [PROMPT]\n   or: pleat COMMAND [--help]")

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        commands.format_commands(ctx, formatter)
        super().format_epilog(ctx, formatter)


@click.group(cls=Commands, name="pleat", context_settings={"help_option_names": ["-h", "--help"]})
def commands() -> None:
    pass


def settings_option(command: F) -> F:
    return click.option("--settings", "file", type=click.Path(path_type=Path), metavar="FILE", help="Read this last.")(
        command
    )


def model_options(command: F) -> F:
    command = click.option("--model", metavar="NAME", help="Use this model.")(command)
    return settings_option(
        click.option("--profile", metavar="NAME", help="Use this endpoint of the settings.")(command)
    )


_EXAMPLES = """\b
Examples:
  pleat "make the cart total include tax"
  git diff | pleat -p "review this"
  pleat --continue -p /compact
  pleat replay sample
"""


@commands.command(cls=Chat, hidden=True, epilog=_EXAMPLES)
@click.argument("words", nargs=-1)
@click.option("-p", "--print", "printed", is_flag=False, flag_value="", metavar="PROMPT", help="One turn, no screen.")
@click.option("--json", "as_json", is_flag=True, help="With -p, print one JSON object.")
@click.option("-c", "--continue", "latest", is_flag=True, help="Go on with this folder's last session.")
@click.option("-r", "--resume", is_flag=False, flag_value="", metavar="[ID|FILE]", help="Go on with another session.")
@model_options
@click.option("--local", is_flag=True, help="Download a model and run it here.")
@click.option(
    "--mode", type=click.Choice(["default", "ask", "plan"]), help="ask: before every change; plan: read only."
)
@click.option("--yes", is_flag=True, help="Say yes to every question, leaving the sandbox too. Deny rules hold.")
@click.version_option(VERSION, prog_name="pleat", message="%(prog)s %(version)s")
def chat(words: tuple[str, ...], printed: str | None, as_json: bool, **given: Any) -> None:
    """A terminal coding agent whose context folds and never tears. In the chat, /help lists the commands."""
    from pleat.frontends import launch

    if as_json and printed is None:
        raise UsageError("--json goes with -p.")
    prompt = " ".join(filter(None, [printed, *words]))
    options = launch.Options(prompt, **given)
    with contextlib.ExitStack() as stack:
        sys.exit(launch.chat(options, stack) if printed is None else launch.run_headless(options, stack, as_json))


@commands.command()
@click.argument("name", metavar="[FILE|ID|sample]", required=False)
@click.option("--plain", "form", flag_value="plain", help="Print it as text.")
@click.option("--stats", "form", flag_value="stats", help="Print a line for each step.")
@click.option("--requests", "form", flag_value="requests", help="Print each request's body as a JSON line.")
@settings_option
def replay(name: str | None, form: str | None, file: Path | None) -> None:
    """Play a session of Pleat, Claude Code, Codex or pi."""
    from pleat.frontends import launch

    settings = _stored(file).settings
    if not form and sys.stdout.isatty() and sys.stdin.isatty():
        with contextlib.ExitStack() as stack:
            sys.exit(launch.play(name, settings, launch.Options(file=file), stack))
    if not name:
        raise UsageError("Name a file, a session's id, or sample.")
    _print(getattr(printing, form or "plain")(_events(name, settings)))


@commands.command()
@click.argument("names", metavar="FILE...", nargs=-1, required=True)
@click.option("--set", "changes", multiple=True, metavar="KEY=VALUE", help="Also try this context_compact setting.")
@click.option("--window", type=click.IntRange(4000), default=128_000, show_default=True, help="In tokens.")
@settings_option
def simulate_command(names: tuple[str, ...], changes: tuple[str, ...], window: int, file: Path | None) -> None:
    """Show what other settings would have cost and kept."""
    import asyncio

    settings = _stored(file).settings
    tried = simulate.presets(settings.context_compact)
    if changes:
        tried[" ".join(changes)] = _stored(file, loading.assignments(changes)).settings.context_compact
    _print(simulate.table(asyncio.run(simulate.compare([_events(name, settings) for name in names], tried, window))))


@commands.command()
@click.option("--all", "everywhere", is_flag=True, help="Those of every folder.")
@settings_option
def sessions_command(everywhere: bool, file: Path | None) -> None:
    """List this folder's sessions."""
    from pleat.context.rows import printable

    found = [printable(each.line(everywhere)) for each in sessions.of_workspace(_stored(file).settings, everywhere)]
    _print(found or ["No sessions yet."])


@commands.command()
@model_options
def doctor_command(file: Path | None, profile: str | None, model: str | None) -> None:
    """Check the settings, the model and the tools."""
    import asyncio

    from pleat.config.secrets import Secrets
    from pleat.context.rows import printable
    from pleat.journal import Journal

    config, journal = loading.load(file, profile, {"llm": {"model": model}} if model else {}), Journal()
    journal.secrets = Secrets(config.secrets)

    async def examine() -> bool:
        well = True
        _print(printable(journal.scrub(line)) for line in [*doctor.origins(config), ""])
        async for check in doctor.checks(config.settings):
            click.echo(printable(journal.scrub(str(check))))
            well &= check.ok or not check.needed
        return well

    sys.exit(0 if asyncio.run(examine()) else 1)


@commands.command()
def trust_command() -> None:
    """Let ./settings.json count, as it is now."""

    if not (file := loading.project_file()):
        raise UsageError("There is no settings.json for Pleat in this folder.")
    trust.grant(file)
    click.echo(f"Trusted {file}, until it changes.")


@commands.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the completion script for a shell."""
    from click.shell_completion import get_completion_class

    if kind := get_completion_class(shell):
        click.echo(kind(commands, {}, "pleat", "_PLEAT_COMPLETE").source())


def _stored(file: Path | None, flags: dict[str, Any] | None = None) -> "Configuration":
    """Settings for looking at old sessions, which needs no key, and so no trust."""

    try:
        return loading.load(file, flags=flags, with_model=False)
    except Untrusted as untrusted:
        _tell(f"{untrusted.file} is left out until `pleat trust`.")
        return loading.load(file, flags=flags, with_model=False, with_project=False)


def _events(name: str, settings: "Settings") -> "list[Event]":

    loaded = recording.load(opening.locate(name, settings))
    if loaded.skipped:
        _tell(f"{name}: skipped {loaded.skipped} unknown or damaged entries.")
    return loaded.events


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(line)


def _tell(text: str) -> None:
    from pleat.context.rows import printable

    click.echo(printable(text), err=True)


def main() -> None:
    # With the kitty protocol, five Chinese characters committed at once reach Textual as garbage.
    os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
    # Starting up and resuming make many objects and little garbage. At the default pace, collecting takes a third.
    gc.set_threshold(200_000, 20, 50)
    commands(prog_name="pleat")
