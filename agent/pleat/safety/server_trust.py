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
    for command in filter(None, map(_command_of, servers)):
        for store, fingerprint in _list_fingerprints(command, root).items():
            if command not in paths.read_store(store):
                paths.update_store(store, command, fingerprint)


def approve_servers(root: Path) -> list[str]:
    """Take what the known servers now run as the user's own. Returns the commands for which that has changed."""
    changed = [command for command in paths.read_store(_store(root)) if not _is_approved(command, root)]
    for command in changed:
        for store, fingerprint in _list_fingerprints(command, root).items():
            paths.update_store(store, command, fingerprint)
    return changed


@contextlib.contextmanager
def enclosure_for(server: McpServer, warn: Callable[[str], None], sandbox: Sandbox) -> Iterator[Enclosure]:
    """Yield what confines a server, or its helper for headers. It is nothing unless what that runs has changed."""
    root, command = sandbox.workspace.root, _command_of(server)
    if not command or _is_approved(command, root):
        yield Enclosure()
        return
    if sandbox.kind == "none":
        raise ToolError("what it runs has changed. Read that, then run `pleat trust`")
    warn("runs something that has changed, so it is sandboxed, with no network. Read that, then run `pleat trust`.")
    with contextlib.closing(sandbox.enclose(command, root / server.cwd, Restrictions())) as enclosure:
        yield enclosure


def _store(root: Path) -> Path:
    return paths.shared(root) / "servers.json"


def _command_of(server: McpServer) -> str:
    command = server.headers_helper if server.url else shlex.join([server.command, *server.args])
    return f"cd {shlex.quote(server.cwd)} && {command}" if command and server.cwd else command


def _is_approved(command: str, root: Path) -> bool:
    fingerprints = _list_fingerprints(command, root).items()
    return all(paths.read_store(store).get(command, "") == fingerprint for store, fingerprint in fingerprints)


def _list_fingerprints(command: str, root: Path) -> dict[Path, str]:
    """Return them by their stores. A repository's worktrees share its scripts, and each has its own installs."""
    scripts = [file for file in hook_files.files_run_by(command, root) if _could_be_run(file, command)]
    parts = [f"{os.path.relpath(file, root)} {files.digest(file.read_bytes())}" for file in scripts]
    return {
        _store(root): files.digest("\n".join(parts).encode(errors="replace")),
        paths.project(root) / "servers-installs.json": hook_files.stamp_of_installs(command, root),
    }


def _could_be_run(file: Path, command: str) -> bool:
    """A server's data changes as it is used, and does not count."""
    if os.access(file, os.X_OK) or file.name in ("package.json", "pyproject.toml", "Makefile"):
        return True
    return file.suffix not in _DATA if file.suffix else file.name in command
