"""The options for scripts, and the plain chat."""

import json

import pytest

from helpers import of_type, slash
from pleat.config import paths
from screens import Terminal, wait_until
from server import Step, call

SCHEMA = {"type": "object", "properties": {"port": {"type": "integer"}}, "required": ["port"]}


async def ask_for_json(project, *answers, schema=SCHEMA):
    project.server.steps = list(map(Step, answers))
    return await project.invoke("--output-schema", project.put("schema.json", json.dumps(schema)), "-p", "Which port?")


@pytest.mark.parametrize("misfit", ["It is 80.", '{"port": "80"}', '{"port": NaN}'])
async def test_an_answer_that_does_not_fit_goes_back_once(project, server, misfit):
    done = await ask_for_json(project, misfit, '```json\n{"port": 80}\n```')
    assert (done.exit_code, json.loads(done.stdout)) == (0, {"port": 80})
    assert '"required": ["port"]' in server.requests[0].text
    failed = await ask_for_json(project, misfit, misfit, '{"port": 80}')
    assert (failed.exit_code, failed.stdout) == (1, "")
    assert "does not fit" in failed.stderr


async def test_a_bad_schema_is_named_and_no_reference_is_fetched(project, server):
    assert "no JSON Schema" in (await ask_for_json(project, schema={"type": "nonsense"})).stderr
    assert "no JSON Schema" in (await ask_for_json(project, schema={"$schema": 5})).stderr
    assert not server.attempts
    assert "$ref" in (await ask_for_json(project, "{}", schema={"$ref": f"{server.url}/other.json"})).stderr


async def test_an_unsaved_session_leaves_none_of_its_words(project, server, home):
    server.steps = [call("recall", query="walrus"), Step("Done.")]
    done = await project.invoke("--no-session", "--append-system-prompt", "Speak Latin.", "--json", "-p", "A walrus.")
    assert json.loads(done.stdout)["transcript"] is None
    assert "Speak Latin." in server.last.messages[0]["text"]
    assert not [path for path in home.parent.rglob("*") if path.is_file() and b"walrus" in path.read_bytes()]
    assert not list(paths.get_cache_folder().glob("unsaved-*"))


async def test_a_side_question_uses_the_cache_and_stays_out_of_the_conversation(project, server):
    async with project.session() as session:
        await project.turn(session, *project.reads(2))
        server.steps = [Step("It is walrus.")]
        assert "It is walrus." in (await session.command("/btw Which animal?")).text
        assert server.last.cached == server.requests[-2].tokens
        await project.turn(session)
    assert "animal" not in server.last.text + session.path.read_text()
    assert "walrus" not in server.last.text
    assert len(of_type(session, "spend")) == 1


async def test_the_chosen_model_holds_unless_the_command_line_names_one(project, server):
    async with project.session() as session:
        await project.turn(session)
        await slash(session, "/model small")
    assert "as you chose" in (await project.invoke("-c", "-p", "More.")).stderr
    assert server.last.body["model"] == "small"
    for options in (["--model", "scripted"], []):
        await project.invoke("-c", *options, "-p", "More.")
        assert server.last.body["model"] == "scripted"


@pytest.mark.slow
def test_in_the_plain_chat_a_line_that_was_begun_before_a_question_is_no_answer(project, server):
    wait = call("bash", command="until test -e go; do sleep 0.05; done")
    server.steps = [wait, call("ask_user", question="Which port?", options=["80", "8080"])]
    with Terminal(project.command("--plain", "Serve.")) as terminal:
        wait_until(lambda: server.requests)
        terminal.type("2")
        wait_until(lambda: terminal.text.rstrip().endswith("2"))
        project.put("go", "")
        terminal.shows("Your answer:")
        terminal.type("\r")
        terminal.shows("still open")
        terminal.type("1\r")
        terminal.shows("Done.")
    assert "8080" not in server.requests[2].results[-1]


def test_the_plain_chat_asks_shows_failures_and_sends_no_escape(project, server):
    failing = call("bash", command=r"printf 'a\nFAILED test_tax \033[2J\n'; exit 1")
    server.steps = [failing, call("ask_user", question="Which port?", options=["80", "8080"]), Step("Set \x1b[2J.")]
    with Terminal(["env", "TERM=dumb", *project.command()]) as terminal:
        terminal.shows("> ")
        for _ in range(10):
            terminal.type("long " * 200)
        terminal.type("wrong \x17é\x7f\x1b[Aone\rtwo\r")
        terminal.shows("  FAILED test_tax", "2: 8080", "Your answer:")
        terminal.type("2\r")
        terminal.shows("Pleat: Set")
        terminal.type("/nonsense\r")
        terminal.shows("no command /nonsense")
        terminal.type("\x04")
        assert terminal.exit_status() == 0
        assert terminal.is_cooked
    assert b"\x1b" not in terminal.received
    assert "long " * 2000 + "one\ntwo" in server.requests[0].text
    assert "8080" in server.last.messages[-1]["text"]
