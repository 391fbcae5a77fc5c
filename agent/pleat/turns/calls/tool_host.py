"""What the built-in tools may ask of the agent that runs them."""

import asyncio
from collections.abc import Awaitable, Callable

from pleat.compaction import truncate
from pleat.compaction.compactor import Compactor
from pleat.compaction.layers import manual
from pleat.compaction.recall import note_search, paging
from pleat.compaction.recall.index import Index
from pleat.context import ranking
from pleat.transcript.events import Result, Todo, User
from pleat.transcript.live import Question
from pleat.transcript.text import format_event_text
from pleat.turns.calls import web_search
from pleat.turns.requests.model_caller import ModelCaller
from pleat.turns.runtime import Runtime
from pleat_tools.support.todo_list import TodoList
from pleat_tools.support.values import Output

Delegate = Callable[[str, str, Callable[[str], None]], Awaitable[Output]]


class ToolHost:
    def __init__(
        self, compactor: Compactor, runtime: Runtime, index: Index, delegate: Delegate, model: ModelCaller
    ) -> None:
        self._compactor = compactor
        self._journal = compactor.journal
        self._context = compactor.context
        self._runtime = runtime
        self._index = index
        self._delegate = delegate
        self._model = model
        self.answers: list[User] = []  # the user's own words, and join the conversation after the step

    @property
    def todo_list(self) -> TodoList:
        return self._context.todo_list

    def set_todo_list(self, todo_list: TodoList) -> None:
        self._journal.record(Todo(todo_list=todo_list))

    def request_compaction(self, focus: str, keep: str) -> None:
        manual.request(self._compactor, focus, keep)

    async def delegate(self, prompt: str, agent: str, show: Callable[[str], None]) -> Output:
        return await self._delegate(prompt, agent, show)

    async def search_the_web(self, query: str) -> Output:
        query, deny = self._journal.mask(query, said=True), self._runtime.settings.permissions.deny
        return await web_search.run(query, self._model.ask_with_search, deny)

    async def ask_user(self, question: str, options: tuple[str, ...]) -> str:
        answer = (
            await self._runtime.permissions.ask_in_turn(Question(question, kind="choice", options=options))
        ).choice
        if answer:
            self.answers.append(User(text=answer, question=question, steers=True))
        return answer

    async def recall(self, id: int | None, query: str, offset: int) -> str:
        if id is None:
            return await self._search(query[:1000])
        calls = len(self._context.last_reply.calls) if self._context.last_reply else 1
        budget = min(self._compactor.budget.step // max(calls, 1), truncate.RESULT_LIMIT) - 40
        return paging.read_page(self._context, id, query, offset, budget)

    async def _search(self, query: str) -> str:
        notes = self._runtime.notes.all()
        room = min(note_search.INDEX_TOKENS, self._compactor.budget.room)
        names, hits = await asyncio.gather(
            note_search.find(notes, query, self._model.consult, room), self._index.search(query)
        )
        found = [*(f"{name}: {ranking.cut_snippet(notes[name], query)}" for name in names), *hits]
        return "\n".join(found) or "Nothing found."

    def unseen_lines(self, text: str) -> int:
        """How many of a file's lines the model was never shown, by any tool or attachment, and did not write."""
        unseen = set(map(str.strip, self._journal.mask(text).split("\n"))) - {""}
        for event in reversed(self._context.branch):
            if not unseen:
                break
            if isinstance(event, Result):
                unseen -= {line[1:].strip() for line in event.output.diff.split("\n") if line.startswith("+")}
            if isinstance(event, Result | User):
                lines = self._context.original(event).message.text.split("\n")
            else:
                lines = format_event_text(event).split("\n") if event is not self._context.last_reply else []
            # `cat -n` and `nl` put a number and a tab before each line.
            unseen -= {part.strip() for line in lines for part in (line, line.partition("\t")[2])}
        return len(unseen)
