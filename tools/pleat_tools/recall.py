from pydantic import Field, field_validator

from pleat_tools.support.text import plural
from pleat_tools.tool import Env, Output, Tool, ToolError


class Recall(Tool):
    """Get back anything folded, cut or compacted by its #id, or search the whole session and memory by query."""

    tool_name = "recall"
    about = "query"
    parallel = harmless = True

    id: int | None = None
    query: str = ""
    offset: int = Field(0, ge=0, description="Characters to skip")

    @field_validator("id", mode="before")
    @classmethod
    def _strip_hash(cls, value: object) -> object:
        if isinstance(value, str):
            return value.lstrip("#") or None
        return value

    async def run(self, env: Env) -> Output:
        if self.id is None and not self.query.strip():
            raise ToolError("Give an id or a query.")
        text = await env.host.recall(self.id, self.query, self.offset)
        return Output(text=text, summary=plural(text.count("\n") + 1, "line"))
