"""The commands that land a worktree's work: by a merge, or by a pull request."""

import asyncio
import re
from dataclasses import replace

from pleat.commands.command import CommandResult, command
from pleat.commands.review import build_masked_review
from pleat.errors import UsageError
from pleat.history.repositories import commits
from pleat.transcript.events import Description, Notice, PullRequest
from pleat.turns.agent import Agent
from pleat.views.review import Flag, Review, format_patch
from pleat.views.summary import MOST_FILES
from pleat.worktrees import concerns, describing, merging
from pleat.worktrees.pull_requests import Destination
from pleat_tools.support.text import listed, plural

_OF_A_SECRET = re.compile(rf"includes? {commits.SECRET} \(")


@command("/merge [now|anyway] [squash]", "between turns")
async def merge(agent: Agent, argument: str) -> CommandResult:
    """Review this worktree's work, and merge it."""
    worktree = merging.require_worktree(agent)
    options, message = _split_options(argument, ("now", "anyway", "squash"), "/merge", "the commit's message")
    has_uncommitted_work = await asyncio.to_thread(worktree.has_uncommitted_work)
    squashes = "squash" in options or (bool(message) and not has_uncommitted_work)  # No other commit could carry it.
    if message:
        agent.journal.record(Description(of="commit", text=message))
    reasons = await merging.list_reasons_to_look(agent)
    if _may_land(agent, options, reasons):
        if not message and (squashes or has_uncommitted_work):
            message = await describing.propose_commit_message(agent, worktree, await _build_review(agent, reasons))
        if merged := await merging.merge(agent, reasons, message, squashes):
            return CommandResult(merged.text, is_shown=True)
        reasons = await merging.list_reasons_to_look(agent)
    if reasons:
        agent.journal.warn(_format_warning(reasons, agent))

    found = await _build_review(agent, reasons)
    then = "/merge anyway" if reasons else "/merge now"
    return CommandResult(
        format_patch(found),
        "diff",
        review=found,
        action="diff",
        proposal=await describing.propose_commit_message(agent, worktree, found) if found.hunks else "",
        then=f"{then} squash" if squashes else then,
        needs_a_look=bool(reasons),
    )


@command("/pr [now|anyway] [prompts]", "between turns")
async def pull_request(agent: Agent, argument: str) -> CommandResult:
    """Push this work, and open a pull request."""
    worktree = merging.require_worktree(agent)
    options, text = _split_options(argument, ("now", "anyway", "prompts"), "/pr", "the title and the body")
    if text:  # It is there to try again with, if the push fails. Prompts must be asked for each time.
        agent.journal.record(Description(of="pull_request", text=text.partition(describing.PROMPTS_HEADING)[0].strip()))
    await merging.refuse_conflicts(agent)
    destination = await asyncio.to_thread(Destination.find, worktree, agent.runtime.environment)
    of_the_base = await asyncio.to_thread(concerns.list_unpushed_secrets, agent, destination)
    reasons = await merging.list_reasons_to_look(agent) + of_the_base
    found = await _build_review(agent, reasons)
    if not found.hunks:
        raise UsageError(f"This worktree has no work that {worktree.base} lacks.")
    text = text or await describing.propose_pull_request(agent, worktree, found, "prompts" in options)
    if _may_land(agent, options, reasons):
        title, _, body = agent.journal.mask(text, said=True).partition("\n")
        if await merging.commit_for_publishing(
            agent, reasons, describing.find_description(agent, "commit") or title.strip()
        ):
            if unpushed := await asyncio.to_thread(destination.list_unpushed_commits):
                agent.journal.warn(f"The push includes {plural(len(unpushed), 'unpushed commit')} of {worktree.base}.")
            address, is_new = await asyncio.to_thread(destination.open, title.strip(), body.strip())
            if not is_new:
                agent.journal.warn(
                    "The pull request was already open. It now has the new commits, and its text is unchanged."
                )
            return CommandResult(agent.journal.record(PullRequest(address=address)).text, is_shown=True)
        reasons = await merging.list_reasons_to_look(agent) + of_the_base
    return await _offer_to_publish(agent, destination, found, text, reasons)


async def _offer_to_publish(
    agent: Agent, destination: Destination, found: Review, text: str, reasons: list[str]
) -> CommandResult:
    """Warn of the reasons to look, and return what the user must confirm before the push."""
    if reasons:
        agent.journal.warn(_format_warning(reasons, agent))
    about = [await asyncio.to_thread(destination.describe), *map(agent.journal.mask, reasons)]
    if any(isinstance(event, PullRequest) for event in agent.context.branch):
        about.append("If the pull request is still open, it gets the new commits. Its text does not change.")
    if len(names := list(dict.fromkeys(hunk.path for hunk in found.hunks))) > MOST_FILES:  # The body names only some.
        about.append(f"Its files: {listed(names, 30)}")
    if any(_OF_A_SECRET.search(reason) for reason in reasons):  # One key, pressed from habit, must not publish it.
        advice = "A push cannot be taken back. Take the secret out, or type `/pr anyway` to publish it."
        return CommandResult("\n\n".join([text, "\n".join(about), advice]), then="/pr anyway", needs_a_look=True)
    return CommandResult(
        "\n".join(about),
        action="publish",
        proposal=text,
        then="/pr anyway" if reasons else "/pr now",
        needs_a_look=bool(reasons),
    )


def _split_options(argument: str, known: tuple[str, ...], name: str, rest: str) -> tuple[set[str], str]:
    """Return the words on an argument's first line, and the text on the others. Raise UsageError for another word."""
    first_line, _, text = argument.partition("\n")
    if not set(first_line.split()).issubset(known):
        raise UsageError(f"{name} takes {', '.join(known)}. After `{name} now`, the lines that follow are {rest}.")
    return set(first_line.split()), text.replace("\0", "").strip()


def _may_land(agent: Agent, options: set[str], reasons: list[str]) -> bool:
    """Return whether the user has said to go ahead, and has been shown each reason not to."""
    if not reasons:
        return bool(options & {"now", "anyway"})
    shown = {event.text for event in agent.context.branch if isinstance(event, Notice)}
    return "anyway" in options and _format_warning(reasons, agent) in shown


def _format_warning(reasons: list[str], agent: Agent) -> str:
    """Return the masked warning that lists why the work needs a look."""
    return agent.journal.mask("\n".join(["Look at this before you merge or push:", *reasons]))


async def _build_review(agent: Agent, reasons: list[str]) -> Review:
    """Return the review of all that is new on the branch, with a flag for each reason to look."""
    unseen = await asyncio.to_thread(merging.list_files_outside_workspace, agent)
    found = await build_masked_review(agent, f"refs/heads/{merging.require_worktree(agent).base}")
    masked = map(agent.journal.mask, reasons)
    known = {flag.text for flag in found.flags}
    flags = [Flag("commit", reason) for reason in masked if reason.removeprefix(concerns.OF_THE_CRITIC) not in known]
    if unseen:
        text = f"Changed outside this folder, and so not shown: {listed(unseen)}"
        flags.append(Flag("commit", text, "\n".join(unseen)))
    return replace(found, flags=(*flags, *found.flags))
