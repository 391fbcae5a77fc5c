"""Logs and code that came with a message fold like tool results. What the user says does not."""

import inspect
import json
import os
import random
import re
import textwrap

import pytest

from helpers import ROOT, code, of_type, slash
from pleat.compaction import pasted
from pleat.context.quoting import tagged
from pleat.transcript.events import User
from server import call


def log(lines, form="2027-01-02 10:{m:02}:{s:02} INFO the worker has finished job={job} in {s}ms"):
    chance = random.Random(lines)
    return "\n".join(form.format(m=n // 60 % 60, s=n % 60, job=chance.randrange(10**6)) for n in range(lines))


TRACEBACK = """Traceback (most recent call last):
  File "/app/worker.py", line {m}, in run
    result = handle(job)
ValueError: bad job {job}"""
MACHINE = {
    "a log": log(300),
    "syslog": log(300, "Jan  2 10:{m:02}:{s:02} host systemd[1]: Started session {job} of the user."),
    "JSON lines": log(300, '{{"level": "info", "job": {job}, "message": "finished in good time"}}'),
    "a table of values": log(600, "{job},alice,{m}.{s},2027-01-02"),
    "test output": log(300, "tests/test_cart.py::test_total[{job}] PASSED   [ {m}%]"),
    "a stack trace": log(300, "\tat shop.cart.Total.add{job}(Total.java:{s})"),
    "tracebacks": log(100, TRACEBACK),
    "Python": inspect.getsource(json.decoder),
}
SAID = [
    "Never touch vendor/.",
    "don't edit src/vendor/lib.py or tests/test_cart.py::test_total",
    "src/vendor/lib.py must never change",
    "why?",
    "- `max_retries` = 7",
    "At 10:00:01 the worker died.",
    "不要修改vendor/目录",
]
PROSE = {
    "the manual": (ROOT / "docs/compaction.md").read_text(),
    "numbered rules": "\n".join(f"Rule {n}: module_{n} keeps timeout={n} in conf/{n}.yaml." for n in range(300)),
    "a list": "\n".join(f"  - `field_{n}`: int, default={n}" for n in range(400)),
    "an indented text": textwrap.indent("The importer reads each row and checks it against the schema\n" * 200, "   "),
    "a table": "\n".join(f"| field_{n} | int | {n} |" for n in range(400)),
    "Chinese": "\n".join(f"第{n}条：module_{n}的timeout必须是{n}。" for n in range(300)),
    "requirements": "\n".join(f"REQ-{n}: `GET /v1/{n}` must return 404 if deleted_at is set" for n in range(200)),
    "a talk": log(200, "[10:{m:02}:{s:02}] bob: The export number {job} must never include the customer's address."),
    "scenarios": "\n".join(
        f"  Scenario: s_{n}\n    Given a cart with {n} items in it\n    Then the total is {n} euros" for n in range(200)
    ),
    "renames": "\n".join(f"{name} -> new_{name}" for name in sorted(vars(os)) + sorted(vars(inspect))),
    "a specification with an example": "The total has tax in it.\n" * 200 + code("example", 1500),
}


@pytest.mark.parametrize("kind", MACHINE)
def test_machine_text_folds_and_no_typed_line_around_or_inside_it_does(kind):
    machine = MACHINE[kind]
    for said in SAID:
        text = f"{said}\n{machine}\n{said}\n{machine}\n{said}"
        folded = pasted.fold(User(id=7, text=text))
        assert folded.text.split("\n").count(said) == 3
        assert len(folded.text) < len(text) / 5
    assert len(pasted.fold(User(text="Look.", attached=tagged("quoted", machine, 'file="a.txt"'))).attached) < 120


@pytest.mark.parametrize("kind", [kind for kind in MACHINE if kind != "Python"])
@pytest.mark.parametrize(
    "typed",
    [
        "\n  * never edit click/core.py",
        "\nclick/parser.py\nclick/types.py\nclick/utils.py",
        " <- fix this but never edit same/core.py",
        "\n Do not push to main.",
        "\n# Do not touch the database",
        "\n```\npytest -x tests/x.py\n```",
    ],
)
def test_typed_lines_that_read_like_output_stay_because_they_are_unlike_it(kind, typed):
    text = f"Look:{typed}\n{MACHINE[kind]}{typed}\n{MACHINE[kind]}{typed}"
    folded = pasted.fold(User(text=text)).text
    assert folded.count(typed.replace("```", "").strip()) == 3
    assert len(folded) < len(text) / 8


@pytest.mark.parametrize("typed", ["# Do not touch the database", "// never push this", " Do not push to main."])
def test_a_typed_comment_in_the_middle_of_pasted_code_stays(typed):
    rows = MACHINE["Python"].split("\n")
    rows.insert(len(rows) // 2, typed)
    folded = pasted.fold(User(text="\n".join(rows)))
    assert typed in folded.text.split("\n")
    assert len(folded.text) < len(MACHINE["Python"]) / 4


def test_one_long_line_of_data_folds_between_the_words_around_it():
    text = f"Why is {json.dumps([{'id': n, 'name': f'item {n}'} for n in range(2000)])} refused? Keep the schema."
    folded = pasted.fold(User(text=text))
    before, after = re.split(r"\[folded.*?them\]", folded.text)
    assert before + folded.removed[0] + after == text
    assert (before, after) == ("Why is ", " refused? Keep the schema.")


@pytest.mark.parametrize("kind", PROSE)
def test_prose_never_folds(kind):
    assert not pasted.fold(User(text=PROSE[kind], attached=tagged("quoted", PROSE[kind], 'file="spec.txt"'))).removed


async def ask_then_paste(project, session):
    project.put("big.py", code("big", 80_000))
    await project.turn(session, say="What does @big.py do?")
    await project.turn(session, say=f"Why is this slow? Never restart the worker.\n{log(1400)}")


@pytest.mark.parametrize("task", ["Now add tax.", "Add tax in src/m0.py."])
async def test_old_material_goes_before_the_files_of_the_task(project, server, task):
    async with project.session() as session:
        await ask_then_paste(project, session)
        await project.turn(session, *project.reads(10, 4000), say=task)
    assert all(code(f"m{n}", 4000).rstrip("\n") in server.last.results[n] for n in range(10))
    assert "value_big" not in server.last.text
    assert "job=" not in server.last.text
    assert "Never restart the worker." in server.last.text
    assert server.last.tokens < 25_000


async def test_a_paste_folds_by_hand_and_recall_finds_it_where_the_placeholder_says(project, server):
    async with project.session() as session:
        await project.turn(session, say=f"Why?\n{log(300)}")
        message = of_type(session, "user")[0]
        await session.context_editor.edit("fold", message.id)
        await project.turn(session, call("recall", id=message.id, offset=5))
        assert f"Why?\n[folded #{message.id}: 300 pasted lines; recall(id={message.id}, offset=5)" in server.last.text
        assert server.last.results[0].split("\n")[1:] == log(300).split("\n")
        await session.context_editor.edit("restore", message.id)
        assert session.context.items[message.id].message.text == message.text


async def test_the_brief_has_the_words_but_neither_the_paste_nor_its_numbers(project):
    async with project.session() as session:
        await ask_then_paste(project, session)
        await slash(session, "/compact")
    compaction = of_type(session, "compaction")[0]
    assert len(compaction.brief) < 2000
    assert "job=" not in compaction.brief
    assert "Never restart the worker." in compaction.brief
    assert not compaction.warning
