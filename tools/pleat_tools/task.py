from pydantic import Field

from pleat_tools.support.text import one_line
from pleat_tools.tool import Env, Output, Tool


class Task(Tool):
    """Hand a wide search or a separate job to a subagent. It sees only your prompt; you get only its report."""

    tool_name = "task"
    about = "prompt"
    parallel = harmless = True

    prompt: str = Field(min_length=1)

    async def run(self, env: Env) -> Output:
        return await env.host.delegate(self.prompt, getattr(self, "agent", ""), env.show)


def build_task_with_agents(descriptions: dict[str, str]) -> type[Task]:
    """Return the task tool with an argument that chooses a named subagent. Only a user who has some pays for it."""
    listing = "; ".join(f"{name}: {one_line(text, 200)}" for name, text in descriptions.items())

    class NamedTask(Task):
        __doc__ = Task.__doc__
        agent: str = Field("", description=f"One of these, or none. {listing}")

    return NamedTask
