from pleat_tools.tool import Env, Output, Tool


class Compact(Tool):
    """Summarise the conversation to free context, say between tasks. focus says what to keep."""

    tool_name = "compact"
    about = "focus"
    parallel = harmless = True

    focus: str = ""

    async def run(self, env: Env) -> Output:
        env.host.request_compaction(self.focus)
        return Output(text="The context is compacted as this step ends.", summary="requested")
