from pydantic import Field

from pleat_tools.tool import Env, Output, Tool


class AskUser(Tool):
    """Ask the user a question that only they can decide. They may also answer freely."""

    tool_name = "ask_user"
    about = "question"
    harmless = True

    question: str = Field(min_length=1)
    options: tuple[str, ...] = Field((), max_length=9)

    async def run(self, env: Env) -> Output:
        answer = await env.host.ask_user(self.question, self.options)
        if not answer:
            return Output(
                text="Nobody answered. Choose what seems best, and say what you assumed.", summary="no answer"
            )
        return Output(text="The user's answer follows.", summary="answered")
