from pydantic import Field

from pleat_tools.tool import Env, Output, Tool


class Compact(Tool):
    """Summarise the conversation to free context, say between tasks."""

    tool_name = "compact"
    about = "focus"
    parallel = harmless = True

    focus: str = ""
    keep: str = Field("", description="Code to keep in view: paths, path:10-40, function names")

    async def run(self, env: Env) -> Output:
        env.host.request_compaction(self.focus, self.keep)
        return Output(text="The context is compacted as this step ends.", summary="requested")
