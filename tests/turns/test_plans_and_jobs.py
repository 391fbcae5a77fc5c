import pytest

from helpers import lines_with, of_type, slash, until
from pleat.transcript.answers import Answer, decline_unasked
from pleat.turns import plan_approval
from server import Step, call


def choosing(*answers):
    left = list(answers)

    async def ask(question):
        return left.pop(0) if question.options or question.kind == "choice" else Answer(True)

    return ask


def write():
    return call("write_file", path="built", content="x")


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (Answer(True, choice=plan_approval.BUILD), "Build it."),
        (Answer(True, choice=plan_approval.BUILD_COMPACTED), "Build it."),
        (Answer(True, edited="1. Only tax."), "1. Only tax."),
    ],
)
async def test_an_approved_plan_is_built_in_the_same_turn(project, server, answer, said):
    plan = "THE PLAN: add the tax to the total, and then cover it with a test of its own."
    server.steps = [*project.reads(2), Step(plan), write()]
    async with project.set(permissions={"mode": "plan"}).session(ask=choosing(answer)) as session:
        await project.turn(session)
    assert (project.root / "built").exists()
    assert session.mode == "default"
    assert all(
        text in server.last.text
        for text in (said, plan, "Plan mode is off")
        if text != "Plan mode is off" or not server.summaries
    )
    assert bool(server.summaries) is (answer.choice == plan_approval.BUILD_COMPACTED)


@pytest.mark.parametrize("answer", [Answer(True), Answer(True, choice="yes"), Answer(True, choice="ok, go ahead")])
async def test_only_choosing_to_build_ends_plan_mode(project, server, answer):
    server.steps = [Step("Must the old API stay?"), write(), Step("Refused."), write()]
    async with project.set(permissions={"mode": "plan"}).session(ask=choosing(answer, *[Answer(True)] * 2)) as session:
        await session.send("Plan it.")
        await session.send("yes")
    assert session.mode == "plan"
    assert not (project.root / "built").exists()


async def test_a_change_of_mode_in_mid_turn_reaches_the_next_step(project, server):
    async with project.set(permissions={"mode": "plan"}).session() as session:
        (reading,) = project.reads(1)
        reading.before = lambda: setattr(session, "mode", "default")
        await project.turn(session, reading)
    assert "Plan mode is on" in server.requests[0].text
    assert "Plan mode is off" in server.last.results[0]


async def test_an_answer_to_ask_user_counts_as_the_users_words(project, server):
    asking = call("ask_user", question="Which database?", options=["SQLite", "Postgres"])
    await project.run(asking, *project.reads(2), call("compact"), ask=choosing(Answer(True, choice="DuckDB, please")))
    assert server.requests[1].results == ["The user's answer follows."]
    assert "?'>\nDuckDB, please" in server.last.text
    assert "say what you assumed" in (await project.run(asking, ask=decline_unasked))[0]


async def test_the_end_of_a_job_reaches_the_user_and_the_model_once(project, server):
    job = call("bash", command="(until [ -e go ]; do sleep .02; done; echo it failed; exit $((1 + 2))) &")
    async with project.session() as session:
        await project.turn(session, job)
        assert of_type(session, "result")[0].output.summary == "job 1 started"
        assert "1  running" in (await slash(session, "/jobs")).text
        project.put("go", "")
        await until(lambda: not session.running_jobs)
        assert lines_with(of_type(session, "notice")[0].text, "job 1", "ended", "exit 3")
        assert "it failed\n[exit 3]" in (await slash(session, "/jobs 1")).text
        await project.turn(session, *project.reads(1))
    assert len(lines_with(server.last.text, "job 1", "ended", "exit 3")) == 1
    assert "<quoted>\nit failed" in server.last.text


async def test_cost_permissions_and_rename(project, server):
    async with project.set(llm={"prices": {"input": 100, "output": 100}}).session(ask=decline_unasked) as session:
        assert "always here        bash(touch)" in (await slash(session, "/permissions allow bash(touch)")).text
        await project.turn(session, call("bash", command="touch a"))
        assert "bash(touch)" not in (await slash(session, "/permissions forget bash(touch)")).text
        spent = session.journal.usage.input + session.journal.usage.output
        assert f"cost        ${spent / 10_000:.2f}" in (await slash(session, "/cost")).text
        await slash(session, "/rename Tax work")
    assert (project.root / "a").exists()
    assert (await project.invoke("sessions")).stdout.endswith("Tax work\n")
