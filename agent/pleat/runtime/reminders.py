"""Short notes for the model. Each goes at the end of a tool result or a user message, never in a message of its own."""

from pleat.context import tokens
from pleat.context.context import Context
from pleat.transcript.events import Reply, Result, Todo

STALE_STEPS = 15
PLAN_ON = "[Plan mode is on: read only. Look into it, then give a plan.]"
PLAN_OFF = "[Plan mode is off: you may make changes.]"
HAND_OFF = "[The context is filling up. Hand wide searches to the task tool.]"


def stale_todo(context: Context, steps_left: int) -> str:
    if not (waiting := context.plan.open_items):
        return ""
    steps = 0
    for event in reversed(context.branch):
        if isinstance(event, Todo) or (isinstance(event, Result) and "[The todo list" in (event.shown or "")[-400:]):
            break
        steps += isinstance(event, Reply)
    if steps < STALE_STEPS:
        return ""
    room = tokens.short(max(context.setup.ceiling - context.tokens, 0))
    return (
        f"[The todo list has {len(waiting)} open items and no update for {steps} steps. "
        f"Budget left: {steps_left} steps, and {room} tokens before the context must be compacted.]"
    )


def hand_off(context: Context, share: float, incoming: int) -> str:
    """Once, while the reminder is still in view."""
    crowded = context.tokens + incoming > context.setup.window * share
    return (
        HAND_OFF if crowded and not any(HAND_OFF in item.message.text[-600:] for item in context.items.values()) else ""
    )
