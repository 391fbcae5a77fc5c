from pydantic import Field

from pleat_tools.tool import Env, Output, Tool


class WebSearch(Tool):
    """Search the web."""

    tool_name = "web_search"
    about = "query"
    parallel = harmless = True
    needs_approval = True  # The query leaves for hosts that no `net` rule can name beforehand.

    query: str = Field(min_length=1)

    async def run(self, env: Env) -> Output:
        return await env.host.search_the_web(self.query)
