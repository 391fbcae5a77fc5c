"""From what the user names to a file that can be played or resumed."""

from collections.abc import Callable
from pathlib import Path

from pleat.config import paths
from pleat.config.schema import Settings
from pleat.errors import UsageError
from pleat.replay.importers import recording
from pleat.transcript import sessions, storage
from pleat.transcript.events import Event


def locate(name: str, settings: Settings) -> Path:
    """Return a session's file, from its path, any part of its name, or its worktree's name."""
    if name == "sample":
        return recording.locate_sample()
    if not Path(name).is_file() and (in_worktree := sessions.find_in_worktree(name, settings)):
        return in_worktree.path
    if Path(name).exists():
        return Path(name).resolve()
    found = [path for path in settings.context_compact.transcript_dir.glob("transcript_*.jsonl") if name in path.name]
    if len(found) != 1:
        raise UsageError(f"{'More than one' if found else 'No'} session or file matches {name}. See `pleat sessions`.")
    return found[0]


def make_resumable(path: Path, settings: Settings) -> Path:
    """Return the transcript in which a session can be resumed.

    Another agent's session, or one from another workspace, is carried on in a copy.
    """
    if storage.belongs_to(path, settings.agent_loop.cwd.resolve()):
        return path
    header = storage.read_header(path)
    if header and paths.find_worktree_record(Path(header.workspace))[1] and sessions.is_of_project(path, settings):
        raise UsageError(
            f"That session's files are in a worktree. `pleat attach {sessions.get_session_id(path)}` goes there."
        )
    return sessions.copy(recording.load(path).events, settings, path)


def load_events(path: Path, tell: Callable[[str], None]) -> list[Event]:
    """Return the events of any session file, and `tell` the user if entries were skipped."""
    loaded = recording.load(path)
    if loaded.skipped:
        tell(f"{path}: skipped {loaded.skipped} entries that could not be read.")
    return loaded.events
