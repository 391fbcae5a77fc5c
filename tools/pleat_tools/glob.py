from pleat_tools.support import ripgrep
from pleat_tools.tool import Access, Env, Output, Tool

LIMIT = 500


class Glob(Tool):
    """List files by a pattern such as src/**/*.py. Skips ignored files."""

    tool_name = "glob"
    about = "pattern"
    parallel = checks_access = True

    pattern: str
    path: str = "."

    async def run(self, env: Env) -> Output:
        wanted = ripgrep.build_name_filter(self.pattern, env.workspace)
        path = env.workspace.resolve(self.path)
        await env.allow(Access("read", str(path)))
        found = await ripgrep.search(
            env.workspace, env.shell.environment, path, ["--files"], lambda name: name if wanted(name) else None
        )
        return found.build_listing(LIMIT, "file")
