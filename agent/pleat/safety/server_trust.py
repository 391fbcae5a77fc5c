"""Where an MCP server runs: outside the sandbox only while what it runs is as the user had it."""

import contextlib
import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pleat.config import paths
from pleat.config.schema import McpServer
from pleat.safety import hook_files
from pleat_tools.sandbox.sandbox import Sandbox
from pleat_tools.shell.jobs import Enclosure, Restrictions
from pleat_tools.support import files
from pleat_tools.support.values import ToolError

_DATA = (".json", ".yaml", ".yml", ".toml", ".xml", ".db", ".sqlite", ".sqlite3", ".duckdb", ".lock")


def register(servers: Iterable[McpServer], root: Path) -> None:
    """Take what a server runs as the user's own, the first time that it is seen."""
    for command in filter(None, map(_format_command, servers)):
        for store, fingerprint in _list_fingerprints(command, root).items():
            if command not in paths.read_store(store):
                paths.update_store(store, command, fingerprint)


def approve_servers(root: Path) -> list[str]:
    """Take what the known servers now run as the user's own. Returns the commands for which that has changed."""
    changed = [command for command in paths.read_store(_get_store_file(root)) if not _is_approved(command, root)]
    for command in changed:
        for store, fingerprint in _list_fingerprints(command, root).items():
            paths.update_store(store, command, fingerprint)
    return changed


@contextlib.contextmanager
def enclose_server(server: McpServer, warn: Callable[[str], None], sandbox: Sandbox) -> Iterator[Enclosure]:
    """Yield what confines a server, or its helper for headers. It is nothing unless what that runs has changed."""
    root, command = sandbox.workspace.root, _format_command(server)
    if not command or _is_approved(command, root):
        yield Enclosure()
        return
    if sandbox.kind == "none":
        raise ToolError("what it runs has changed. Read that, then run `pleat trust`")
    warn("runs something that has changed, so it is sandboxed, with no network. Read that, then run `pleat trust`.")
    with contextlib.closing(sandbox.enclose(command, root / server.cwd, Restrictions())) as enclosure:
        yield enclosure


def _get_store_file(root: Path) -> Path:
    return paths.ensure_shared_folder(root) / "servers.json"


def _format_command(server: McpServer) -> str:
    """Return the shell command that starts a server, or a remote one's helper for headers. It may be empty."""
    command = server.headers_helper if server.url else shlex.join([server.command, *server.args])
    if command and server.cwd:
        return f"cd {shlex.quote(server.cwd)} && {command}"
    return command


def _is_approved(command: str, root: Path) -> bool:
    """Return whether the scripts and installs that a command runs are as they were when it was approved."""
    fingerprints = _list_fingerprints(command, root).items()
    return all(paths.read_store(store).get(command, "") == fingerprint for store, fingerprint in fingerprints)


def _list_fingerprints(command: str, root: Path) -> dict[Path, str]:
    """Return the fingerprints of a command's scripts and of its installs, by the store that keeps each.

    A repository's worktrees share its scripts, and each has its own installs.
    """
    scripts = [file for file in hook_files.list_files_run_by(command, root) if _could_be_run(file, command)]
    parts = [f"{os.path.relpath(file, root)} {files.digest(file.read_bytes())}" for file in scripts]
    return {
        _get_store_file(root): files.digest("\n".join(parts).encode(errors="replace")),
        paths.ensure_project_folder(root) / "servers-installs.json": hook_files.read_stamp_of_installs(command, root),
    }


def _could_be_run(file: Path, command: str) -> bool:
    """Return whether a file may be code that a command runs.

    A server's data changes as it is used, and does not count.
    """
    if os.access(file, os.X_OK) or file.name in ("package.json", "pyproject.toml", "Makefile"):
        return True
    return file.suffix not in _DATA if file.suffix else file.name in command
