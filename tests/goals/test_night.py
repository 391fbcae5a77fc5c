"""A goal outlasts limits, outages, cut-off replies and an absent user, and climbs its ladder."""

import asyncio
import json
import os

import pytest

from helpers import KEY, of_type, running, slash, until
from pleat.errors import UsageError
from pleat.transcript import sessions
from pleat.transcript.answers import Answer
from pleat.turns import outages
from server import Server, Step, call

CHECK = "test -e done"
LIMIT = (429, '{"error": {"code": "usage_limit_reached", "message": "You have hit your limit."}}')


def finishing():
    return [call("write_file", path="done", content=""), Step("Done.")]


async def work(project, **options):
    async with project.session(**options) as session:
        session.set_goal("Finish.", CHECK)
        return session, await session.send("Finish.")


@pytest.fixture
def spare(project):
    with Server() as spare:
        profile = {"base_url": spare.url, "api_key": KEY + "2", "model": "spare", "context_window": 128_000}
        project.set(profiles={"spare": profile}, llm={"max_retries": 0}, agent_loop={"verify_minutes": 0})
        yield spare
    assert not spare.invalid


@pytest.mark.parametrize(("headers", "expected"), [({}, [900, 1800, 1800]), ({"Retry-After": 7200}, [7200] * 3)])
async def test_a_plans_limit_pauses_the_goal_and_notifies_once(project, server, monkeypatch, headers, expected):
    waits, told = [], project.root.with_name("told")

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(outages, "sleep", sleep)
    project.set(hooks={"Notification": [{"hooks": [{"command": f"cat >> {told}"}]}]})
    server.steps = finishing()
    server.steps[0].faults = [(*LIMIT, headers)] * 3
    session, _ = await work(project)
    assert session.context.goal.state == "met"
    assert waits == expected
    assert told.read_text().count("The goal is paused") == 1


def in_the_stream(**error):
    return 200, f"data: {json.dumps({'error': error})}\n\n"


@pytest.mark.parametrize(
    "fault",
    [
        in_the_stream(code="misalignment_policy_violation", message="The cause."),
        in_the_stream(code="cyber_policy", message="The cause."),
        in_the_stream(code="data_residency_mismatch", message="The cause."),
        in_the_stream(type="invalid_request_error", message="The cause."),
        in_the_stream(type="authentication_error", message="The cause."),
        in_the_stream(code=403, message="The cause."),
        (429, '{"error": {"code": "1113", "message": "The cause."}}'),
        (
            429,
            '{"error": {"code": "subscription_sharing_workplace_individual_usage_limit_exceeded", "message": "The cause."}}',
        ),
    ],
)
async def test_an_error_that_cannot_pass_ends_the_goal_at_once(project, server, fault):
    server.steps = [Step(faults=[fault] * 5)]
    _, outcome = await work(project)
    assert (outcome.status, server.attempts) == ("failed", 1)
    assert "The cause" in outcome.text


@pytest.mark.slow
@pytest.mark.parametrize("fault", [503, LIMIT, (429, '{"error": {"code": "insufficient_quota"}}')])
async def test_a_fallback_works_until_the_next_seam(project, server, spare, fault):
    project.set(agent_loop={"fallback": ["spare"]})
    server.steps = [*project.reads(1), *finishing()]
    server.steps[1].faults = [fault]
    spare.steps = [*project.reads(2, prefix="s"), Step("I think so.")]
    session, _ = await work(project)
    assert session.context.goal.state == "met"
    assert len(spare.requests) == 3
    assert "value_m0_3" in spare.requests[0].text
    assert "value_s1_3" in server.last.text
    assert {request.headers["authorization"] for request in spare.served} == {f"Bearer {KEY}2"}
    assert sum("spare" in notice.text for notice in of_type(session, "notice")) == 1


@pytest.mark.parametrize("fault", [401, (429, '{"error": {"code": "insufficient_quota"}}')])
@pytest.mark.parametrize("served", [0, 1])
async def test_a_fallback_that_fails_does_not_end_a_goal(project, server, spare, fault, served):
    project.set(agent_loop={"fallback": ["spare"]})
    server.steps = finishing()
    server.steps[0].faults = [(*LIMIT, {"Retry-After": 0})] * 2
    spare.steps = [*project.reads(served), Step(faults=[fault] * 9)]
    session, _ = await work(project)
    assert session.context.goal.state == "met"
    assert any("not available either" in notice.text for notice in of_type(session, "notice"))


async def test_the_user_is_told_of_a_subagents_fallback(project, server, spare):
    project.set(agent_loop={"fallback": ["spare"]})
    server.steps, spare.steps = [call("task", task="Look."), Step("Done.", faults=[503])], [Step("Seen.")]
    async with project.session() as session:
        await session.send("Go.")
    assert ["spare takes over" in notice.text for notice in of_type(session, "notice")] == [True]


async def test_choosing_a_model_ends_a_pause(project, server, spare):
    server.steps, spare.steps = [Step(faults=[(*LIMIT, {"Retry-After": 7200})])], finishing()
    async with project.session() as session:
        session.set_goal("Finish.", CHECK)
        working = asyncio.ensure_future(session.send("Finish."))
        await until(lambda: of_type(session, "notice"))
        await slash(session, "/model spare")
        await working
    assert session.context.goal.state == "met"


async def test_a_limit_that_outlasts_the_time_budget_says_so(project, server):
    project.set(agent_loop={"max_minutes": 5})
    server.steps = [Step(faults=[(*LIMIT, {"Retry-After": 7200})])]
    _, outcome = await work(project)
    assert "max_minutes" in outcome.text


async def test_a_models_name_means_one_of_the_users_own_provider_during_a_fallback(project, server, spare):
    project.set(agent_loop={"fallback": ["spare"]})
    server.steps, spare.steps = [Step("Again.", faults=[503])], [Step("Spare.")]
    async with project.session() as session:
        await session.send("Go.")
        await slash(session, "/model other")
        assert (await session.send("Go.")).text == "Again."


async def test_a_profile_that_is_not_named_as_a_fallback_gets_nothing(project, server, spare):
    server.steps = [Step(faults=[LIMIT])]
    async with project.session() as session:
        assert (await session.send("Go.")).status == "failed"
    assert not spare.attempts


@pytest.mark.parametrize("setting", ["fallback", "ladder"])
def test_an_unknown_name_is_refused_at_the_start(project, setting):
    with pytest.raises(UsageError, match="sparre"):
        project.set(agent_loop={setting: ["sparre"]}).session()


@pytest.mark.slow
@pytest.mark.parametrize(("provider", "model"), [("anthropic", "claude-opus-5-5"), ("openai", "gpt-6.2-sol")])
async def test_a_climb_of_effort_keeps_the_cache_and_the_report_has_each_rung(project, server, provider, model):
    project.set(llm={"provider": provider, "model": model}, agent_loop={"ladder": ["low", "medium", "max"]})
    reads = project.reads(2)
    reads[0].reasoning = "A thought."
    server.steps = [*reads, Step("I think so."), *finishing()]
    session, _ = await work(project)
    assert [request.effort for request in server.requests] == ["low"] * 3 + ["medium"] * 2
    assert server.requests[3].cached == server.requests[2].tokens
    assert server.of_critic[0].effort == "max"
    report = of_type(session, "goal_report")[0]
    assert [(rung.name, rung.steps) for rung in report.rungs] == [("low", 3), ("medium", 2), ("the critic", 1)]
    assert sum(rung.cost for rung in report.rungs) == pytest.approx(report.cost)


async def test_another_model_is_handed_a_brief_and_the_users_own_comes_back(project, server, spare):
    project.set(agent_loop={"ladder": ["low", "spare"]})
    server.steps, spare.steps = [*project.reads(3), Step("I think so.")], finishing()
    async with project.session() as session:
        session.set_goal("Finish.", CHECK)
        await session.send("Finish it. Never touch vendor/.")
        await project.turn(session, say="Thanks.")
    assert spare.requests[0].roles == ["user", "assistant", "user"]
    assert "Never touch vendor/." in spare.requests[0].text
    assert "Check 1 failed" in spare.requests[0].text
    assert (len(server.summaries), len(spare.of_critic)) == (1, 1)
    assert server.last.effort is None


@pytest.mark.parametrize(("provider", "model"), [("anthropic", "claude-opus-5-5"), ("openai", "gpt-6.2-sol")])
async def test_effort_changes_by_a_message_or_if_that_is_refused_at_the_top(project, server, provider, model):
    async with project.set(llm={"provider": provider, "model": model}).session() as session:
        await project.turn(session, Step(reasoning="A thought.", calls=project.reads(1)[0].calls))
        for level in ("high", "low"):
            await slash(session, f"/effort {level}")
            await project.turn(session)
            assert (server.last.effort, server.last.cached) == (level, server.requests[-2].tokens)
        refusal = (400, '{"error": {"message": "messages.2.output_config or configuration_update: not permitted"}}')
        server.refuse = lambda body: refusal if '"high"' in json.dumps(body) else None
        await project.turn(session)
        assert server.last.effort == "low"
        await slash(session, "/effort default")
        await project.turn(session)
    assert server.last.effort is None


class AbsentUser:
    def __init__(self):
        self.asked, self.reply = [], asyncio.get_running_loop().create_future()

    async def __call__(self, question):
        self.asked.append(question.title)
        return await self.reply


async def test_a_question_is_still_there_after_the_process_has_ended(project, server):
    project.set(agent_loop={"answer_seconds": 0.01})
    asking = call("ask_user", question="Postgres or SQLite?")
    server.steps = [asking, asking]
    session, outcome = await work(project, ask=AbsentUser())
    assert outcome.status == "limit"
    listed = json.loads(next(sessions.list_in_project(project.config.settings)).as_json())
    assert (listed["state"], listed["question"]) == ("waiting", "Postgres or SQLite?")

    server.steps = finishing()
    async with project.session(session.path, ask=(user := AbsentUser())) as session:
        await until(lambda: user.asked)
        assert session.presence.state == "waiting"
        user.reply.set_result(Answer(True, choice="The second."))
        await until(lambda: of_type(session, "goal_report")[-1].met)
    assert user.asked == ["Postgres or SQLite?"]
    assert "Postgres or SQLite?]\n\nThe second." in server.last.text


async def test_a_late_permission_lets_that_call_run_once(project, server):
    project.set(agent_loop={"answer_seconds": 0.01}, permissions={"ask": ["bash(touch)"]})
    server.steps = [touch := call("bash", command="touch done")]
    async with project.session(ask=(user := AbsentUser())) as session:
        session.set_goal("Finish.", CHECK)
        await session.send("Finish.")
        assert not (project.root / "done").exists()
        server.steps = [touch]
        user.reply.set_result(Answer(True))
        await until(lambda: of_type(session, "goal_report")[-1].met)
    assert len(user.asked) == 1


async def test_the_machine_is_kept_awake_but_not_while_the_user_is_waited_for(project, server, tmp_path, monkeypatch):
    (program := tmp_path / "bin/systemd-inhibit").parent.mkdir()
    program.write_text("#!/bin/sh\nread line\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    held = []

    async def user(question):
        held.append(bool(running(str(program))))
        return Answer(True, choice="Blue.")

    server.steps = [call("ask_user", question="Which colour?"), *finishing()]
    server.steps[1].before = lambda: held.append(bool(running(str(program))))
    await work(project, ask=user)
    assert held == [False, True]
    assert not running(str(program))
