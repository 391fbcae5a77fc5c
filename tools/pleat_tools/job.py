from pydantic import Field

from pleat_tools.shell.jobs import MAX_SECONDS, happens
from pleat_tools.tool import Env, Output, Tool, ToolError


class JobControl(Tool):
    """Read a background job's new output, or stop it."""

    tool_name = "job"
    about = "id"
    harmless = True

    id: int
    wait: float = Field(0, ge=0, description="Seconds to wait for its end")
    stop: bool = False

    async def run(self, env: Env) -> Output:
        if not 1 <= self.id <= len(env.shell.jobs):
            raise ToolError(f"There is no job {self.id}. Jobs end when Pleat exits.")
        job = env.shell.jobs[self.id - 1]
        await happens(job.ended, min(self.wait, MAX_SECONDS))
        if self.stop:
            job.stop()
        job.end_is_known = job.ended.is_set()
        state = job.state
        return Output(text=f"{job.take_output().rstrip()}\n[job {self.id}: {state}]".lstrip(), summary=state)
