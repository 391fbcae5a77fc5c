"""Running `worktree.setup` in a new worktree."""

from pleat.errors import PleatError
from pleat.transcript.events import Notice
from pleat.transcript.live import ToolProgress
from pleat.turns import reminders
from pleat.turns.agent import Agent
from pleat.worktrees.worktree import Worktree
from pleat_tools.support.text import listed

LAST_CHARACTERS = 1500


def is_due(agent: Agent) -> bool:
    """Return whether the session is in a worktree where `worktree.setup` has yet to succeed."""
    if not agent.runtime.settings.worktree.setup:
        return False
    worktree = Worktree.find_holding(agent.runtime.workspace.root)
    return worktree is not None and not worktree.is_set_up


async def run(agent: Agent) -> None:
    """Run `worktree.setup`, and say how it went. If it fails, the next session there tries again."""
    journal, command = agent.journal, agent.runtime.settings.worktree.setup
    await agent.wait_for_place()
    journal.emit(ToolProgress("", "Setting up the worktree"))
    try:
        output = await agent.trials.run_in_the_workspace(
            command, lambda text: journal.emit(ToolProgress("", text)), "setup"
        )
        failure = "" if output.ok else journal.mask(output.text)[-LAST_CHARACTERS:]
    except PleatError as error:
        failure = str(error)
    if failure:
        journal.warn(f"worktree.setup has failed: {command}\n{failure}")
        reminders.add(journal, "setup", f"[This is a new worktree. Setting it up by `{command}` has failed.]")
    elif worktree := Worktree.find_holding(agent.runtime.workspace.root):
        worktree.mark_as_set_up()
        journal.record(Notice(text=f"The worktree is set up: {command}"))


def tell_what_is_missing(agent: Agent) -> None:
    """Tell the user and the model, once in a session, how a worktree differs from its checkout."""
    worktree = Worktree.find_holding(agent.runtime.workspace.root)
    if not worktree or agent.context.last_reply:
        return
    missing = worktree.missing
    if not agent.runtime.settings.worktree.setup and (installs := worktree.list_missing_installs()):
        missing.append(f"It lacks the checkout's {listed(installs)}. The setting worktree.setup can install them.")
    if missing:
        text = " ".join(["This is a worktree.", *missing])
        agent.journal.warn(text)
        reminders.add(agent.journal, "setup", f"[{text}]")
