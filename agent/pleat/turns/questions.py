"""Putting a question to the user. Under a goal the work goes on without an answer, and the question stays open."""

import asyncio
import dataclasses
from collections.abc import Callable

from pleat.transcript.answers import Answer, Asker, decline_unasked
from pleat.transcript.events import OpenQuestion, QuestionClosed, User
from pleat.transcript.live import Question
from pleat.turns.agent import Agent
from pleat.turns.presence import Presence
from pleat_tools.support.text import one_line

_NO_ANSWER_YET = Answer(
    False, note="The user has not answered yet. Go on with what can be done without this. You will be told the answer."
)


class Questions:
    def __init__(self, asker: Asker, yes: bool, presence: Presence, deliver: Callable[[User], None]) -> None:
        """With `yes`, every permission is given. `deliver` hands a late answer to the model."""
        self._asker = asker
        self._yes = yes
        self._presence = presence
        self._deliver = deliver
        self._one_at_a_time = asyncio.Lock()
        self._waiting: dict[int, asyncio.Task[Answer]] = {}  # for the open questions, by their events' ids
        self._granted: dict[tuple[str, str], Answer] = {}  # late permissions, by title and detail, each for one use

    async def ask(self, agent: Agent, question: Question) -> Answer:
        """Return the user's answer. Listeners and Notification hooks hear of the question too."""
        question = agent.journal.masked(question)
        if granted := self._granted.pop((question.title, question.detail), None):
            return granted
        holds_up_a_goal = agent.context.active_goal and agent.inbox.busy and question.kind not in ("undo", "plan")
        still_open = (each.question for each in agent.context.open_questions.values())
        if holds_up_a_goal and not self._yes and dataclasses.replace(question, call_id="") in still_open:
            return _NO_ANSWER_YET
        agent.journal.emit(question)
        if self._yes and (question.kind in ("permission", "network") or self._asker is decline_unasked):
            return Answer(True)
        agent.notify("permission_prompt", question.title)
        with self._presence.blocked_by(question):
            answer = await (self._ask_with_patience(agent, question) if holds_up_a_goal else self._asker(question))
        await self._presence.take_place_again()
        is_typed = answer.note and answer is not _NO_ANSWER_YET and self._asker is not decline_unasked
        if is_typed and question.kind in ("permission", "network"):  # As the user's own words, they last.
            agent.host.answers.append(User(text=answer.note, question=_describe(question), steers=True))
        return answer

    def show_open_questions(self, agent: Agent) -> None:
        """Put to the user the questions that the transcript holds open, and withdraw any others."""
        open_questions = agent.context.open_questions
        for id in self._waiting.keys() - open_questions.keys():
            self._waiting.pop(id).cancel()
        if self._asker is not decline_unasked:
            for id in sorted(open_questions.keys() - self._waiting.keys()):
                self._await_late_answer(agent, open_questions[id], self._start_asking(open_questions[id].question))

    def withdraw_all(self) -> None:
        """Stop asking. The transcript keeps the open questions for the next time."""
        while self._waiting:
            self._waiting.popitem()[1].cancel()
        self._granted.clear()

    async def _ask_with_patience(self, agent: Agent, question: Question) -> Answer:
        """Wait `answer_seconds` for an answer. If none comes, record the question as open and return a refusal."""
        asking = self._start_asking(question)
        try:
            await asyncio.wait([asking], timeout=agent.runtime.settings.agent_loop.answer_seconds)
        except asyncio.CancelledError:
            asking.cancel()
            await asyncio.wait([asking])
            raise
        if asking.done():
            return asking.result()
        event = agent.journal.record(OpenQuestion(question=dataclasses.replace(question, call_id="")))
        self._await_late_answer(agent, event, asking)
        return _NO_ANSWER_YET

    def _start_asking(self, question: Question) -> asyncio.Task[Answer]:
        async def ask_in_turn() -> Answer:
            async with self._one_at_a_time:
                return await self._asker(question)

        return asyncio.create_task(ask_in_turn())

    def _await_late_answer(self, agent: Agent, event: OpenQuestion, asking: asyncio.Task[Answer]) -> None:
        def take_answer(_: object) -> None:
            if self._waiting.get(event.id) is asking and not asking.cancelled():
                del self._waiting[event.id]
                self._close(agent, event, asking.result())

        self._waiting[event.id] = asking
        asking.add_done_callback(take_answer)

    def _close(self, agent: Agent, event: OpenQuestion, answer: Answer) -> None:
        """Record that an open question has been answered, and tell the model unless the answer is a bare no."""
        question = event.question
        agent.journal.record(QuestionClosed(question_id=event.id))
        words = answer.choice or answer.note
        if answer.yes and question.kind != "choice":
            self._granted[question.title, question.detail] = answer
            words = f"Yes, you may now. {answer.note}".strip()
        if words:
            self._deliver(User(text=words, question=_describe(question), is_late=True))
        self._presence.publish()


def _describe(question: Question) -> str:
    return f"{question.title} {one_line(question.detail, 300)}".strip()
