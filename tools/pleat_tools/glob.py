import functools
import re

from pleat_tools import ripgrep
from pleat_tools.tool import Env, Output, Tool

LIMIT = 500
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Glob(Tool):
    """List files by a pattern such as src/**/*.py. Skips ignored files."""

    tool_name = "glob"
    parallel = checks_access = True

    pattern: str
    path: str = "."

    async def run(self, env: Env) -> Output:
        names, complete = await ripgrep.search(env, self.path, ["--files"])
        pattern = self.pattern.removeprefix(f"{env.workspace.root}/")
        return ripgrep.listing([name for name in names if matches(name, pattern)], complete, LIMIT, "file")


def matches(path: str, pattern: str) -> bool:
    """Whether a pattern fits the end of a path. ripgrep's own --glob would override the ignore files."""
    if pattern.startswith("!"):
        return not matches(path, pattern[1:])
    return not pattern or bool(_compiled(pattern).search(path))


@functools.lru_cache(256)
def _compiled(pattern: str) -> re.Pattern[str]:
    def translate(text: str) -> str:
        return re.sub(r"\*\*/|\*\*|\{[^{}]*\}|\[!?[\w-]+\]|.", piece, text)

    def piece(match: re.Match[str]) -> str:
        if match[0].startswith("{") and len(match[0]) > 1:
            return f"(?:{'|'.join(map(translate, match[0][1:-1].split(',')))})"
        if match[0].startswith("[") and len(match[0]) > 1:
            return match[0].replace("!", "^")
        return _WILDCARDS.get(match[0]) or re.escape(match[0])

    return re.compile(f"{'^' if pattern.startswith('/') else '(?:^|/)'}{translate(pattern.removeprefix('./'))}$")
