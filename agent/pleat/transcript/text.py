"""The whole text of an event, for reading and for search."""

from pleat.transcript.events import Call, Compaction, Event, Goal, Pin, Reminder, Reply, Result, Summary, User


def format_event_text(event: Event) -> str:
    """Return all the text that an event held, whatever the model was shown of it."""
    match event:
        case Result():
            return event.output.text
        case User():
            return "\n\n".join(filter(None, [event.text, event.attached]))
        case Reply():
            calls = [_format_call(call) for call in event.calls]
            return "\n\n".join(filter(None, [event.reasoning, event.text, *calls]))
        case Goal():
            return event.output
        case Compaction():
            return event.brief
        case Pin() | Reminder() | Summary():
            return event.text
    return ""


def _format_call(call: Call) -> str:
    """Return the tool's name, and then each argument on a line as `key: value`."""
    arguments = call.parsed() or {}
    return f"{call.name}\n" + "\n".join(f"{key}: {value}" for key, value in arguments.items())
