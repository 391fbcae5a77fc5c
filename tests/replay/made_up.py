"""A made-up day of work, as Pleat's events and as Claude Code would have recorded it."""

import json
import random
from datetime import UTC, datetime

from pleat.compaction import truncate
from pleat.context.journal import Journal
from pleat.transcript.events import Call, Reply, Setup, User
from pleat_tools.support import diffs
from pleat_tools.support.values import FileView, Output

MODEL = "claude-opus-5-5"
PROMPT, HIDDEN = 15_000, 100  # tokens that no recording shows: the agent's prompt, and each step's reasoning
THEIR_TOOLS = {"read_file": "Read", "edit_file": "Edit", "bash": "Bash"}
THEIR_ARGUMENTS = {"path": "file_path", "old_text": "old_string", "new_text": "new_string"}


def function(name, version=0):
    body = "".join(f"    {name}_part_{n} = measure(order, {n + version}) * order.rate\n" for n in range(8))
    return f"def {name}(order):\n{body}    return {name}_part_7\n\n"


def day(requests=12):
    """Each request reads about a package, then edits a few functions again and again, and tests them."""
    chance, journal = random.Random(1), Journal()
    journal.clock = lambda: 0
    journal.record(Setup(model="made-up"))

    def step(tool, output, **arguments):
        call = Call(id=str(journal.next_id), name=tool, arguments=json.dumps(arguments))
        journal.record(truncate.measure_reply(Reply(text="Next I will look at this. " * 4, calls=(call,))))
        journal.record(truncate.fit_result(journal.next_id, call.id, output, 30_000))

    for request in range(requests):
        package = f"package{request // 2}"
        files = {f"{package}/m{m}.py": [f"{package}_rule_{m}_{n}" for n in range(10)] for m in range(12)}
        journal.record(truncate.fit_message(journal.next_id, User(text=f"Mend the rules in {package}/m0.py."), 1000))
        read = chance.sample(sorted(files), 8)
        for path in read:
            text = "".join(map(function, files[path]))
            step("read_file", Output(text=text, file=FileView(path=path, line=1)), path=path)
        worked_on = [(path, name) for path in read[-3:] for name in chance.sample(files[path], 3)]
        versions = dict.fromkeys(worked_on, 0)
        for _ in range(12):
            path, name = place = chance.choice(worked_on)
            old, new = function(name, versions[place]), function(name, versions[place] + 10)
            versions[place] += 10
            output = Output(
                text="Edited.", diff=diffs.unified_diff(old.encode(), new.encode()), file=FileView(path=path)
            )
            step("edit_file", output, path=path, old_text=old, new_text=new)
            log = "".join(f"case {chance.randrange(10**6)} passed in good time\n" for _ in range(120))
            step("bash", Output(text=log, command="make test"), command="make test")
        journal.record(truncate.measure_reply(Reply(text="The rules are mended. " * 40)))
    return journal.context.branch


def recorded(events, name):
    """As lines of JSON. The cache hits at every step, and `name` makes the requests' ids differ from other files'."""
    entries, size, cached = [], PROMPT, 0
    for event in (event for event in events if event.type in ("user", "reply", "result")):
        if event.type == "reply":
            usage = {"input_tokens": 0, "output_tokens": event.tokens + HIDDEN}
            usage |= {"cache_read_input_tokens": cached, "cache_creation_input_tokens": size - cached}
            content = [{"type": "text", "text": event.text}, *map(_tool_use, event.calls)]
            message = {"role": "assistant", "id": f"{name}-{event.id}", "model": MODEL, "usage": usage}
            cached, size = size, size + HIDDEN
        elif event.type == "result":
            content = [{"type": "tool_result", "tool_use_id": event.call_id, "content": event.output.text}]
            message = {"role": "user"}
        else:
            content, message = event.text, {"role": "user"}
        size += event.tokens
        stamp = datetime.fromtimestamp(event.time + 1.7e9, UTC).isoformat()
        entry = {"type": message["role"], "timestamp": stamp, "message": message | {"content": content}}
        entries.append(entry | ({"toolUseResult": event.output.text} if event.type == "result" else {}))
    return "".join(json.dumps(entry) + "\n" for entry in entries)


def _tool_use(call):
    given = {THEIR_ARGUMENTS.get(name, name): value for name, value in call.parsed().items()}
    return {"type": "tool_use", "id": call.id, "name": THEIR_TOOLS[call.name], "input": given}
