from pydantic import Field

from pleat_tools.tool import Env, Output, Tool


class Task(Tool):
    """Hand a wide search or a separate job to a subagent. It sees only your prompt; you get only its report."""

    tool_name = "task"
    about = "prompt"
    parallel = harmless = True

    prompt: str = Field(min_length=1)

    async def run(self, env: Env) -> Output:
        return await env.host.delegate(self.prompt, env.show)
