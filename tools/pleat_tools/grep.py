import functools
import re

from pydantic import Field

from pleat_tools.support import ripgrep
from pleat_tools.tool import Access, Env, Output, Tool

LIMIT = 300
WIDTH = 400  # bytes that are shown of a line
LONGEST_KEY = 2000  # bytes; a longer word may be cut
LONGEST_LINE = 4 << 20  # bytes; a match further in is not shown

_PLACE = re.compile(r"([:-]\d+)\t(?::(\d+)\t(?=:))?([:-])")  # a line's number, and the column of its match
_PART_OF_A_KEY = re.compile(rb"[\w+/=.-]{0,%d}(?![\w+/=.-])" % LONGEST_KEY)


class Grep(Tool):
    """Search file contents by regular expression (ripgrep; (?i) ignores case). Skips ignored files."""

    tool_name = "grep"
    about = "pattern"
    parallel = checks_access = True

    pattern: str
    path: str = "."
    glob: str = ""
    context: int = Field(0, ge=0, le=100, description="Lines around each match")

    async def run(self, env: Env) -> Output:
        options = [
            "--line-number",
            "--with-filename",
            "--column",
            f"--max-columns={LONGEST_LINE}",
            "--max-columns-preview",
        ]
        options += ["--field-match-separator=\t:", "--field-context-separator=\t-", "--no-context-separator"]
        options += [f"--context={self.context}", f"--regexp={self.pattern}"]
        wanted = ripgrep.build_name_filter(self.glob, env.workspace)
        forbidden = env.workspace.unsearched

        @functools.cache
        def is_shown(name: str) -> bool:
            return wanted(name) and not (forbidden and env.workspace.is_unsearched(name))

        def format_line(line: str) -> str | None:
            name, _, rest = line.partition("\t")
            return name + _cut_around_match(rest) if is_shown(name) else None

        path = env.workspace.resolve(self.path)
        await env.allow(Access("read", str(path)))
        found = await ripgrep.search(env.workspace, env.shell.environment, path, options, format_line)
        if forbidden:
            found.remarks.append("Files that the user's rules cover were not searched.")
        return found.build_listing(LIMIT, "line")


def _cut_around_match(found: str) -> str:
    """Return a line of ripgrep's output as its number and the text around the match.

    A long line is cut between words, so that no half of a key gets past the mask.
    """
    if not (place := _PLACE.match(found)):
        return found
    line = found[place.end() :].encode()
    column = int(place[2] or 1)
    start = max(column - WIDTH // 2, 0) if len(line) > WIDTH else 0
    end = start + WIDTH
    start -= _measure_leading_word(line[max(start - LONGEST_KEY - 1, 0) : start][::-1])
    end += _measure_leading_word(line[end : end + LONGEST_KEY + 1])
    text = line[start:end].decode(errors="ignore")
    if start > 0:
        text = "… " + text
    if end < len(line):
        text += " …"
    return place[1] + place[3] + text


def _measure_leading_word(text: bytes) -> int:
    """Return the length of the word that starts `text`, or 0 if it is too long to be a key."""
    return word.end() if (word := _PART_OF_A_KEY.match(text)) else 0
