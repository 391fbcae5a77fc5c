"""Putting a question to the user, and deciding what happens if nobody answers."""

import asyncio
from dataclasses import dataclass

from pleat.transcript.answers import Answer, Asker, nobody_there
from pleat.transcript.live import Question
from pleat.turns.agent import Agent
from pleat.turns.presence import Presence
from pleat_tools.support.text import one_line


@dataclass
class Questions:
    asker: Asker
    yes: bool  # Every permission is given. Other questions are still the user's, if there is one.
    presence: Presence

    async def ask(self, agent: Agent, question: Question) -> Answer:
        """Return the user's answer. Listeners and Notification hooks hear of the question too."""
        journal = agent.journal
        question = journal.masked(question)
        journal.emit(question)
        if self.yes and (question.kind in ("permission", "network") or self.asker is nobody_there):
            return Answer(True)
        holds_up_a_goal = agent.context.active_goal and agent.inbox.busy and question.kind != "undo"
        patience = agent.runtime.settings.agent_loop.answer_seconds if holds_up_a_goal else None
        agent.notify("permission_prompt", question.title)
        self.presence.open_questions += 1
        self.presence.publish()
        try:
            return await asyncio.wait_for(self.asker(question), patience)
        except TimeoutError:
            journal.warn(f"Nobody answered “{one_line(question.title, 60)}”, so the work goes on without.")
            return Answer(False, note="The user did not answer. Go on with what can be done without this.")
        finally:
            self.presence.open_questions -= 1
            self.presence.publish()
