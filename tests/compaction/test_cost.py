"""The bill of a made-up day, on Claude's cache. A change that makes it worse must show here."""

import json
import random

import pytest

from pleat.compaction import truncate
from pleat.config.schema import ContextCompact
from pleat.journal import Journal
from pleat.replay.simulate import Run, Score
from pleat.transcript.events import Call, Reply, Setup, User
from pleat_tools.support import diffs
from pleat_tools.support.values import FileView, Output


def function(name, version=0):
    body = "".join(f"    {name}_part_{n} = measure(order, {n + version}) * order.rate\n" for n in range(8))
    return f"def {name}(order):\n{body}    return {name}_part_7\n\n"


def day():
    """Twelve requests. Each reads about a package, then edits a few functions again and again, and tests them."""
    chance, journal = random.Random(1), Journal()
    journal.clock = lambda: 0
    journal.record(Setup(model="made-up"))

    def step(tool, output, **arguments):
        call = Call(id=str(journal.next_id), name=tool, arguments=json.dumps(arguments))
        journal.record(truncate.reply(Reply(text="Next I will look at this. " * 4, calls=(call,))))
        journal.record(truncate.result(journal.next_id, call.id, output, 30_000))

    for request in range(12):
        package = f"package{request // 2}"
        files = {f"{package}/m{m}.py": [f"{package}_rule_{m}_{n}" for n in range(10)] for m in range(12)}
        journal.record(truncate.user(journal.next_id, User(text=f"Mend the rules in {package}/m0.py."), 1000))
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
        journal.record(truncate.reply(Reply(text="The rules are mended. " * 40)))
    return journal.context.branch


async def score(settings, window):
    run = Run(settings, window, Score())
    await run.play(day(), "claude-opus-5-5")
    return run.score


@pytest.mark.parametrize(
    ("window", "cost", "look_ups", "rewrites"),
    [(128_000, 0.25, 3, 12), pytest.param(32_000, 0.27, 30, 31, marks=pytest.mark.slow)],
)
async def test_the_day_costs_no_more_than_it_did(window, cost, look_ups, rewrites):
    compacted, never = await score(ContextCompact(), window), await score(None, window)
    assert compacted.cost / never.cost <= cost and compacted.look_ups <= look_ups and compacted.rewrites <= rewrites
