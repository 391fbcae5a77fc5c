from pleat_tools.tool import Env, Output, Tool, ToolError


class LoadSkill(Tool):
    """Load a listed skill's instructions."""

    tool_name = "load_skill"
    about = "name"
    parallel = harmless = True

    name: str

    async def run(self, env: Env) -> Output:
        if self.name not in env.skills:
            raise ToolError(f"There is no skill {self.name}. Skills: {', '.join(env.skills) or 'none'}.")
        return Output(text=env.skills[self.name].text, summary="loaded", instructs=True)
