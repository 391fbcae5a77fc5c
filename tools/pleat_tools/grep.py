import functools

from pydantic import Field

from pleat_tools.support import ripgrep
from pleat_tools.tool import Access, Env, Output, Tool

LIMIT = 300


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
        options = ["--line-number", "--with-filename", "--max-columns=400", "--max-columns-preview"]
        options += ["--field-match-separator=\t:", "--field-context-separator=\t-", "--no-context-separator"]
        options += [f"--context={self.context}", f"--regexp={self.pattern}"]
        wanted = ripgrep.name_filter(self.glob, env.workspace)
        forbidden = env.workspace.unsearched

        @functools.cache
        def is_shown(name: str) -> bool:
            return wanted(name) and not (forbidden and env.workspace.is_unsearched(name))

        def shown(line: str) -> str | None:
            name, _, rest = line.partition("\t")
            return name + rest.replace("\t", "", 1) if is_shown(name) else None

        path = env.workspace.resolve(self.path)
        await env.allow(Access("read", str(path)))
        found = await ripgrep.search(env.workspace, env.shell.environment, path, options, shown)
        if forbidden:
            found.remarks.append("Files that the user's rules cover were not searched.")
        return found.listing(LIMIT, "line")
