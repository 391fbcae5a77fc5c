from pydantic import Field

from pleat_tools import ripgrep
from pleat_tools.glob import matches
from pleat_tools.tool import Env, Output, Tool

LIMIT = 300


class Grep(Tool):
    """Search file contents by regular expression (ripgrep; (?i) ignores case). Skips ignored files."""

    tool_name = "grep"
    parallel = checks_access = True

    pattern: str
    path: str = "."
    glob: str = ""
    context: int = Field(0, ge=0, le=100, description="Lines around each match")

    async def run(self, env: Env) -> Output:
        options = ["--line-number", "--with-filename", "--max-columns=400", "--max-columns-preview"]
        options += ["--field-match-separator=\t:", "--field-context-separator=\t-", "--no-context-separator"]
        options += [f"--context={self.context}", f"--regexp={self.pattern}"]
        lines, complete = await ripgrep.search(env, self.path, options)
        found = [
            f"{name}{rest.replace(chr(9), '', 1)}"
            for name, _, rest in (line.partition("\t") for line in lines)
            if matches(name, self.glob) and not any(matches(name, rule) for rule in env.workspace.unsearched)
        ]
        return ripgrep.listing(found, complete, LIMIT, "line")
