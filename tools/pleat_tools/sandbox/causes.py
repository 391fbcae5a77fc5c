"""When the sandbox is the likely cause of a failure, the model is told which part of it, and what would lift that."""

import re
from collections.abc import Iterator
from pathlib import Path

from pleat_tools.sandbox import symptoms
from pleat_tools.sandbox.sandbox import Sandbox
from pleat_tools.shell.jobs import Restrictions
from pleat_tools.support.text import listed
from pleat_tools.support.workspace import within

_PATH = re.compile(r"""(?<![\w/:.])~?/[^\s'"`:;,()<>|‘’]+""")
_PORT = re.compile(r"(?i)(?::|\bport[ =]|-p ?|localhost |127\.0\.0\.1\W{1,3})(\d{2,5})\b")


def of_failure(command: str, printed: str, sandbox: Sandbox, restrictions: Restrictions, in_a_copy: bool) -> list[str]:
    said = f"{command}\n{printed[-4000:]}"
    notes = [*_of_files(said, printed, sandbox, restrictions, in_a_copy), *_of_network(said, printed, sandbox)]
    return [*notes, "If that is the cause, run it again with outside=true"] if notes else []


def _of_files(said: str, printed: str, sandbox: Sandbox, restrictions: Restrictions, in_a_copy: bool) -> Iterator[str]:
    space = sandbox.workspace
    if hidden := sorted({str(path) for path in _paths(said, sandbox) if space.is_hidden(path)}):
        yield f"The sandbox hides {listed(hidden, 3)}, as it may hold credentials"
    hidden_code = [*filter(None, [sandbox.checkout]), *([space.root] if in_a_copy else [])]
    reads_other_code = any(within(path, *hidden_code) for path in _paths(printed[-4000:], sandbox))
    if reads_other_code and not space.private_tmp and symptoms.is_blocked(printed):
        yield (
            "This reads the code of the user's checkout, which is hidden so that it is never tested in place of this "
            "folder's. An editable install does that: install the project here, or put its source on PYTHONPATH"
        )
        return
    if symptoms.CROSS_DEVICE in printed:
        yield "The workspace, $TMPDIR and tools' caches are separate mounts. Copy where a rename or a link fails"
    # Where mounts do the confining, a write fails as read-only. "Permission denied" is then the file's own mode.
    by_mode = space.private_tmp and not restrictions.unreadable
    lines = (line for line in printed[-4000:].split("\n") if not (by_mode and "permission denied" in line.lower()))
    if not (blocked := "\n".join(filter(symptoms.is_blocked, lines))):
        return
    if space.root in restrictions.read_only:
        yield "In plan mode nothing that lasts can be written, but to $TMPDIR"
        return
    outside = [path for path in _paths(blocked, sandbox) if not within(path, space.root) and not space.is_hidden(path)]
    where = (
        f", and {outside[-1]} is outside them" if outside else ", not to git's hooks or config" * (".git" in blocked)
    )
    yield (
        f"Commands write only to the workspace, $TMPDIR and tools' caches{where}. "
        "The user's setting permissions.writable opens another folder"
    )
    if restrictions.unreadable:
        yield "What the user's read rules deny is hidden"
    if restrictions.read_only:
        names = listed([space.name(path) for path in restrictions.read_only], 5)
        yield f"Read-only too, as no undo could bring them back: {names}. The user's rule write(PATH) would lift that"


def _of_network(said: str, printed: str, sandbox: Sandbox) -> Iterator[str]:
    if sandbox.guards_network and symptoms.is_not_signed_in(printed):
        yield "Files of logins are hidden. Tokens go only with downloads from a registry in the user's own settings"
    if sandbox.kind == "sandbox-exec" and "::ffff:127." in said:
        yield "The sandbox of macOS cannot allow ::ffff:127.0.0.1. Connect to 127.0.0.1 or ::1"
    named = set(map(int, _PORT.findall(said)))
    closed = sandbox.closed_ports() if sandbox.guards_network and (named or symptoms.is_cut_off(printed)) else set()
    for port in sorted(named & closed):
        yield f"Port {port} of the user's machine is closed to commands. Their rule net(localhost:{port}) opens it"
    if sandbox.guards_network and not named & closed and symptoms.is_cut_off(printed):
        yield "Only HTTP(S) by $https_proxy leaves the sandbox. A user's port needs the rule net(localhost:PORT)"


def _paths(text: str, sandbox: Sandbox) -> list[Path]:
    names = dict.fromkeys(name for name in _PATH.findall(text.replace("\0", " ")) if len(name) < 300)
    return [sandbox.workspace.resolve(name) for name in list(names)[:50]]
