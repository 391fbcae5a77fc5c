"""`pleat replay --atif`. Harbor's own validator is run by `.ci/harbor`."""

import json

from server import Step, call


async def test_a_trajectory_has_its_calls_its_compaction_and_its_subagent(project, server):
    server.routes["Look around"] = [Step("Nothing here.")]
    async with project.session() as session:
        await project.turn(session, *project.reads(12), call("compact"), call("task", prompt="Look around."))
    found = json.loads((await project.invoke("replay", "--atif", session.path)).stdout)
    steps, (subagent,) = found["steps"], found["subagent_trajectories"]
    assert [step["step_id"] for step in steps] == list(range(1, len(steps) + 1))
    assert [step["extra"]["context_management"]["type"] for step in steps if "extra" in step] == ["compaction"]
    calling = [step for step in steps if "tool_calls" in step]
    results = [step["observation"]["results"][0] for step in calling]
    assert [step["tool_calls"][0]["tool_call_id"] for step in calling] == [each["source_call_id"] for each in results]
    assert results[-1]["subagent_trajectory_ref"] == [{"trajectory_id": subagent["trajectory_id"]}]
    assert found["final_metrics"]["total_prompt_tokens"] == session.journal.usage.input
