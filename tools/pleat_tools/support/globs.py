"""Matching paths against patterns such as src/**/*.py."""

import functools
from collections.abc import Callable

from pleat_tools.support.values import ToolError


def matches(path: str, pattern: str) -> bool:
    """Return whether a pattern fits the end of a path, or all of it if the pattern starts with a slash.

    A leading "!" turns the answer round, and an empty pattern fits everything.
    """
    if pattern.startswith("!"):
        return not matches(path, pattern[1:])
    return not pattern or _compile_pattern(pattern, path.startswith("/"))(path)


@functools.lru_cache(256)
def _compile_pattern(pattern: str, for_absolute_paths: bool) -> Callable[[str], bool]:
    from wcmatch import glob  # Most sessions have no use for it before their first search.

    pattern = pattern.removeprefix("./")
    if not pattern.startswith("/"):
        pattern = f"/**/{pattern}" if for_absolute_paths else f"**/{pattern}"
    # Brackets are a set of characters, but in app/[id]/page.tsx they are a folder's name. Both are tried.
    literal = pattern.replace("\\[", "[").replace("\\]", "]").replace("[", "\\[").replace("]", "\\]")
    try:
        return glob.compile([pattern, literal], flags=glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB).match
    except Exception as error:  # Its limit on braces has no public class.
        raise ToolError(f"The pattern {pattern[:80]} cannot be used: {error}") from error
