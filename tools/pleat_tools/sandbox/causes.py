"""When the sandbox is the likely cause of a failure, the model is told which part of it, and what would lift that."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pleat_tools.sandbox import symptoms
from pleat_tools.sandbox.sandbox import Sandbox
from pleat_tools.shell.jobs import Restrictions
from pleat_tools.support.text import listed
from pleat_tools.support.workspace import is_within

_PATH = re.compile(r"""(?<![\w/:.])~?/[^\s'"`:;,()<>|‘’]+""")
_PORT = re.compile(r"(?i)(?::|\bport[ =]|-p ?|localhost |127\.0\.0\.1\W{1,3})(\d{2,5})\b")


def explain_failure(
    command: str, printed: str, sandbox: Sandbox, restrictions: Restrictions, in_a_copy: bool
) -> list[str]:
    """Return notes for the model on how the sandbox may have made a command fail, or none if it is unlikely."""
    said = f"{command}\n{printed[-4000:]}"
    notes = [
        *_explain_files(said, printed, sandbox, restrictions, in_a_copy),
        *_explain_network(said, printed, sandbox),
    ]
    return [*notes, "If that is the cause, run it again with outside=true"] if notes else []


def _explain_files(
    said: str, printed: str, sandbox: Sandbox, restrictions: Restrictions, in_a_copy: bool
) -> Iterator[str]:
    """Yield the notes on hidden and read-only files. `said` is the command and the end of what it `printed`."""
    space = sandbox.workspace
    if hidden := sorted({str(path) for path in _find_paths(said, sandbox) if space.is_hidden(path)}):
        yield f"The sandbox hides {listed(hidden, 3)}, as it may hold credentials"
    if _names_other_code(printed, sandbox, in_a_copy) and not space.private_tmp and symptoms.is_blocked(printed):
        yield (
            "This reads the code of the user's checkout, which is hidden so that it is never tested in place of this "
            "folder's. An editable install does that: install the project here, or put its source on PYTHONPATH"
        )
        return
    if symptoms.CROSS_DEVICE in printed:
        yield "The workspace, $TMPDIR and tools' caches are separate mounts. Copy where a rename or a link fails"
    lines = printed[-4000:].split("\n")
    # Where mounts do the confining, a write fails as read-only. "Permission denied" is then the file's own mode.
    if space.private_tmp and not restrictions.unreadable:
        if os.geteuid() == 0 and "permission denied" in printed.lower() and _has_files_of_others(space.root):
            yield "In the sandbox, root cannot change files that another user owns, as some here. `chown` mends that"
        lines = [line for line in lines if "permission denied" not in line.lower()]
    if blocked := "\n".join(filter(symptoms.is_blocked, lines)):
        yield from _explain_blocked_write(blocked, sandbox, restrictions)


def _has_files_of_others(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return any(path.lstat().st_uid != os.geteuid() for path in (folder, *folder.iterdir()))
    return False


def _names_other_code(printed: str, sandbox: Sandbox, in_a_copy: bool) -> bool:
    """Return whether output names a path in the checkout that this worktree or copy was made from."""
    hidden_code = [sandbox.checkout] if sandbox.checkout else []
    if in_a_copy:
        hidden_code.append(sandbox.workspace.root)
    return any(is_within(path, *hidden_code) for path in _find_paths(printed[-4000:], sandbox))


def _explain_blocked_write(blocked: str, sandbox: Sandbox, restrictions: Restrictions) -> Iterator[str]:
    """Yield the notes on where commands may write, given the lines of output that show a refusal."""
    space = sandbox.workspace
    if space.root in restrictions.read_only:
        yield "In plan mode nothing that lasts can be written, but to $TMPDIR"
        return
    outside = [
        path for path in _find_paths(blocked, sandbox) if not is_within(path, space.root) and not space.is_hidden(path)
    ]
    where = ""
    if outside:
        where = f", and {outside[-1]} is outside them"
    elif ".git" in blocked:
        where = ", not to git's hooks or config"
    yield (
        f"Commands write only to the workspace, $TMPDIR and tools' caches{where}. "
        "The user's setting permissions.writable opens another folder"
    )
    if restrictions.unreadable:
        yield "What the user's read rules deny is hidden"
    if restrictions.read_only:
        names = listed([space.name(path) for path in restrictions.read_only], 5)
        yield f"Read-only too, as no undo could bring them back: {names}. The user's rule write(PATH) would lift that"


def _explain_network(said: str, printed: str, sandbox: Sandbox) -> Iterator[str]:
    """Yield the notes on logins, ports and the proxy. `said` is the command and the end of what it `printed`."""
    if sandbox.guards_network and symptoms.is_not_signed_in(printed):
        yield "Files of logins are hidden. Tokens go only with downloads from a registry in the user's own settings"
    if sandbox.kind == "sandbox-exec" and "::ffff:127." in said:
        yield "The sandbox of macOS cannot allow ::ffff:127.0.0.1. Connect to 127.0.0.1 or ::1"
    if not sandbox.guards_network:
        return
    named = set(map(int, _PORT.findall(said)))
    closed = sandbox.list_closed_ports() if named or symptoms.is_cut_off(printed) else set()
    for port in sorted(named & closed):
        yield f"Port {port} of the user's machine is closed to commands. Their rule net(localhost:{port}) opens it"
    if not named & closed and symptoms.is_cut_off(printed):
        yield "Only HTTP(S) by $https_proxy leaves the sandbox. A user's port needs the rule net(localhost:PORT)"


def _find_paths(text: str, sandbox: Sandbox) -> list[Path]:
    """Return the first 50 distinct paths in a text that start with / or ~/, resolved."""
    names = dict.fromkeys(name for name in _PATH.findall(text.replace("\0", " ")) if len(name) < 300)
    return [sandbox.workspace.resolve(name) for name in list(names)[:50]]
