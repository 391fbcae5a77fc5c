import time

from pydantic import Field

from pleat_tools.shell.jobs import DEFAULT_SECONDS, MAX_SECONDS, Job, wait_for_event
from pleat_tools.tool import Env, Output, Tool, ToolError


class JobControl(Tool):
    """Read a background job's new output, or stop it."""

    tool_name = "job"
    about = "id"
    harmless = True

    id: int
    wait: float = Field(0, ge=0, description="Seconds to wait for its end")
    until: str = Field("", description="Stop waiting once it prints this")
    stop: bool = False

    async def run(self, env: Env) -> Output:
        if not 1 <= self.id <= len(env.shell.jobs):
            raise ToolError(f"There is no job {self.id}. Jobs end when Pleat exits.")
        job = env.shell.jobs[self.id - 1]
        seconds = self.wait
        if self.until and not seconds:
            seconds = DEFAULT_SECONDS
        deadline = time.monotonic() + min(seconds, MAX_SECONDS)
        while time.monotonic() < deadline and not self._is_printed_by(job):
            if await wait_for_event(job.ended, 0.1):
                break
        missed = f", and has not printed {self.until!r}" if self.until and not self._is_printed_by(job) else ""
        if self.stop:
            job.stop()
        job.end_is_known, job.was_read = job.ended.is_set(), True
        state = job.state
        return Output(text=f"{job.take_output().rstrip()}\n[job {self.id}: {state}{missed}]".lstrip(), summary=state)

    def _is_printed_by(self, job: Job) -> bool:
        """Return whether `until` is in the output that this tool has not yet shown.

        At the first read, earlier output counts too: the call that started the job may have shown the line.
        """
        if not self.until:
            return False
        printed = job.output.text() if job.was_read else job.read_recent_output() + job.output.text()
        return self.until.casefold() in printed.casefold()
