"""Commands run unasked only in a sandbox that has passed its probes on this machine."""

import os
import platform

from pleat.config import paths
from pleat.version import VERSION
from pleat_tools.sandbox.back_ends.back_end import BackEnd
from pleat_tools.sandbox.probing import probes
from pleat_tools.support import programs

_FILE = "probes.json"
_passed: dict[type[BackEnd], bool] = {}


def has_passed(back_end: type[BackEnd]) -> bool:
    """Return whether a back end has passed its probes on this machine.

    It is probed at its first use, and again after an upgrade of Pleat, the system or the back end.
    """
    if not back_end.guards_network:
        return False
    if back_end not in _passed:
        has_record = paths.read_store(paths.get_data_folder() / _FILE).get(_make_store_key(back_end))
        _passed[back_end] = bool(has_record) or all(probe(back_end).values())
    return _passed[back_end]


def probe(back_end: type[BackEnd]) -> dict[str, bool]:
    """Run a back end's probes, store whether all of them passed, and return the result of each."""
    results = probes.run(back_end, paths.get_cache_folder())
    paths.update_store(paths.get_data_folder() / _FILE, _make_store_key(back_end), all(results.values()))
    return results


def _make_store_key(back_end: type[BackEnd]) -> str:
    """Return the key for a result, which names the back end's build, Pleat's version and the machine.

    Containers may share a home folder and a kernel, but not their names.
    """
    program = programs.find(back_end.program)
    built = os.stat(program).st_mtime_ns if program else 0  # noqa: PTH116
    return f"{back_end.__name__} {built}, Pleat {VERSION}, {' '.join(platform.uname()[:5])}"
