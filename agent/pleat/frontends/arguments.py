"""The command line's options, its help and its completion."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from pleat.errors import UsageError
from pleat.version import VERSION

DESCRIPTION = "A terminal coding agent for jobs of many hours. In the chat, /help lists the commands."
COMMANDS = {
    "board": "Show all of this repository's sessions, and answer, review or merge each.",
    "attach": "Return to a session that is detached.",
    "stop": "End a session that is running.",
    "review": "Review a session's changes: why each was made, and what needs a look.",
    "replay": "Play a session of Pleat, Claude Code, Codex or pi.",
    "simulate": "Show what your recorded sessions would have cost with Pleat.",
    "sessions": "List this project's sessions and their states.",
    "doctor": "Check the settings, the model and the tools.",
    "clean": "Remove what this project's commands have cached in the sandbox.",
    "trust": "Trust this project's settings, MCP servers and hooks, as they are now.",
    "login": "Sign in with ChatGPT, to use your plan in place of a key.",
    "acp": "Serve an editor by the Agent Client Protocol, on stdin and stdout.",
    "completion": "Print the completion script for a shell.",
}
_EXAMPLES = """examples:
  pleat "make the cart total include tax"
  git diff | pleat -p "review this"
  pleat --worktree tax --detach --until "pytest -q" "add tax"
  pleat --tasks TODO.md --until "pytest -q"
  pleat replay sample"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse(words: list[str]) -> argparse.Namespace:
    """Parse a command line: as a command's if its first word that is no option names one, or else as the chat's."""
    first_look = _Parser(prog="pleat", add_help=False)
    _add_chat_options(first_look)
    before_dashes = words[: words.index("--")] if "--" in words else words
    seen, _ = first_look.parse_known_args(before_dashes)
    name = seen.words[0] if seen.words and seen.printed is None else ""
    if name not in COMMANDS:
        parser = build_chat_parser()
        return parser.parse_args(words) if "--" in words else parser.parse_intermixed_args(words)
    parser = _Parser(prog=f"pleat {name}", description=COMMANDS[name])
    parser.add_argument("command", help=argparse.SUPPRESS)
    add_command_options(parser, name)
    return parser.parse_intermixed_args(words)


def build_chat_parser() -> argparse.ArgumentParser:
    """Return the parser for `pleat` with no command. Its help also lists the commands."""
    commands = "\n".join(f"  {name:12}{text}" for name, text in COMMANDS.items())
    parser = _Parser(
        prog="pleat",
        usage="pleat [OPTIONS] [PROMPT]\n       pleat COMMAND [--help]",
        description=DESCRIPTION,
        epilog=f"commands:\n{commands}\n\n{_EXAMPLES}",
    )
    parser.set_defaults(command="chat")
    parser.add_argument("--version", action="version", version=f"pleat {VERSION}")
    _add_chat_options(parser)
    return parser


def complete() -> None:
    """Answer a shell that asks for completions, and exit."""
    import argcomplete

    parser = _Parser(prog="pleat")
    _add_chat_options(parser, with_words=False)
    commands = parser.add_subparsers()
    for name, text in COMMANDS.items():
        add_command_options(commands.add_parser(name, help=text), name)
    argcomplete.autocomplete(parser, always_complete_options=False)


def _add_chat_options(parser: argparse.ArgumentParser, with_words: bool = True) -> None:
    add = parser.add_argument
    if with_words:
        add("words", nargs="*", help=argparse.SUPPRESS)
    add("-p", "--print", dest="printed", nargs="?", const="", metavar="PROMPT", help="Run one turn, with no screen.")
    add("--json", dest="form", action="store_const", const="json", help="With -p, print one JSON object.")
    add("--stream-json", dest="form", action="store_const", const="stream", help="With -p, print each event as JSON.")
    add("--output-schema", type=Path, metavar="FILE", help="With -p, answer with JSON that fits this JSON Schema.")
    add("--plain", action="store_true", help="Chat in scrolling lines, for a screen reader or a simple terminal.")
    add("--append-system-prompt", default="", metavar="TEXT", help="Add this to the system prompt.")
    add("--no-session", action="store_true", help="Keep no transcript.")
    add("--until", metavar="COMMAND", help="Keep working until this command passes.")
    add("--detach", action="store_true", help="Start working in the background. `pleat attach` shows it.")
    add("--worktree", nargs="?", const="", metavar="NAME", help="Work on a new branch, outside this checkout.")
    add("--tasks", type=Path, metavar="FILE", help="Start each unticked item of a checklist, in its own worktree.")
    add("--queue", action="store_true", help=argparse.SUPPRESS)  # --tasks starts each session with this.
    add("-c", "--continue", dest="latest", action="store_true", help="Continue this folder's last session.")
    add("-r", "--resume", nargs="?", const="", metavar="ID|FILE", help="Continue another session.")
    _add_model_options(parser)
    add("--local", action="store_true", help="Download a model and run it here.")
    add("--mode", choices=["default", "ask", "plan"], help="ask: before every change; plan: read only.")
    add("--yes", action="store_true", help="Allow everything, even leaving the sandbox. Deny rules still apply.")
    add("--allow", action="append", default=[], metavar="RULE", help="Allow this with no question. Repeatable.")
    add("--deny", action="append", default=[], metavar="RULE", help="Refuse this. Repeatable.")
    _add_set_option(parser, "Change a setting for this run. Repeatable.")


def add_command_options(parser: argparse.ArgumentParser, name: str) -> None:
    """Add all the arguments of the command `name` to its parser."""
    _add_own_options(parser, name)
    if name in ("board", "sessions"):
        parser.add_argument("--all", dest="everywhere", action="store_true", help="Show those of every folder.")
    if name in ("doctor", "acp"):
        _add_model_options(parser)
    else:
        _add_settings_option(parser)


def _add_own_options(parser: argparse.ArgumentParser, name: str) -> None:
    """Add the arguments that the command `name` does not share with every other command."""
    add = parser.add_argument
    match name:
        case "attach":
            add("name", nargs="?", metavar="ID", help="Or a worktree's name. With none, choose from a list.")
        case "stop":
            add("name", metavar="ID", help="Or a worktree's name.")
        case "replay":
            add("name", nargs="?", metavar="FILE|ID|sample")
            add("--plain", dest="form", action="store_const", const="plain", help="Print it as text.")
            add("--stats", dest="form", action="store_const", const="stats", help="Print a line for each step.")
            add("--requests", dest="form", action="store_const", const="requests", help="Print each request as JSON.")
            add("--html", dest="form", action="store_const", const="html", help="Print it as one web page.")
            add("--atif", dest="form", action="store_const", const="atif", help="Print it as Harbor's trajectory.")
        case "review":
            add("name", nargs="?", metavar="ID|FILE", help="The default is this folder's last session.")
            add("--scope", default="", metavar="turn|#ID|base|REF", help="One turn, or all since a branch.")
            add("--plain", dest="form", action="store_const", const="plain", help="Print it as Markdown.")
            add("--json", dest="form", action="store_const", const="json", help="Print it as one JSON object.")
        case "simulate":
            add(
                "names", nargs="*", metavar="FILE|ID", help="With none, all your sessions of Claude Code, Codex and pi."
            )
            add("--model", metavar="NAME", help="Use this model's cache rules, not those of the recorded model.")
            add("--window", type=int, metavar="TOKENS", help="Use this window, not the session's own.")
            _add_set_option(parser, "Also try this context_compact setting.")
        case "sessions":
            add("--search", metavar="TEXT", help="List only the sessions that contain all of these words.")
            add("--json", action="store_true", help="Print one JSON object a line.")
        case "acp":
            add("--set-up", action="store_true", help="Choose a model, and exit. An editor runs this in a terminal.")
        case "login":
            add("--out", action="store_true", help="Forget the sign-in.")
        case "completion":
            add("shell", choices=["bash", "zsh", "fish"])


def _add_settings_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--settings", dest="file", type=Path, metavar="FILE", help="Read this settings file last.")


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    _add_settings_option(parser)
    parser.add_argument("--profile", metavar="NAME", help="Use this profile of the settings.")
    parser.add_argument("--model", metavar="NAME", help="Use this model.")


def _add_set_option(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument("--set", dest="changes", action="append", default=[], metavar="KEY=VALUE", help=text)
