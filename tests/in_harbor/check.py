"""Runs our own task through the real `harbor run`, against a scripted model. `.ci/harbor` sets it up."""

import json
import os
import subprocess
import sys
from pathlib import Path

from server import Server, Step, call

HERE, SCRATCH = Path(__file__).parent, Path(os.environ["SCRATCH"])


def trial(compaction):
    """Harbor exits 0 after an agent's failure and takes any trajectory, so both are checked here."""
    with Server() as server:
        server.routes["Count them"] = [call("bash", command="wc -l < long.txt"), Step("3000 lines.")]
        server.steps = [
            call("bash", command="seq -f 'this is line %g' 3000 > long.txt"),
            *(call("read_file", path="long.txt", offset=n, limit=500) for n in range(1, 3000, 500)),
            call("compact"),
            call("task", prompt="Count them, in long.txt."),
            call("write_file", path="answer.txt", content="3000\n"),
        ]
        command = [Path(sys.executable).with_name("harbor"), "run", "--yes", "--quiet", "-p", HERE / "task"]
        command += ["-a", "pleat.harbor:Pleat", "-m", "openai/scripted", "--ak", f"compaction={compaction}"]
        command += ["--ak", "reasoning_effort=low", "--ak", f"disable_web_search={compaction}"]
        command += ["-e", "bubblewrap:Bubblewrap", "-o", SCRATCH / compaction]
        subprocess.run(
            command, env={**os.environ, "OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "k" * 20}, check=True
        )
    (folder,) = (SCRATCH / compaction).glob("*/task__*")
    result = json.loads((folder / "result.json").read_text())
    assert not result["exception_info"], result["exception_info"]
    assert result["verifier_result"]["rewards"] == {"reward": 1}
    assert result["agent_result"]["n_input_tokens"]
    assert server.requests[0].messages[-1]["text"].startswith("- Write the number")
    assert server.requests[0].effort == "low"
    assert ("web_fetch" in json.dumps(server.requests[0].body["tools"])) == (compaction == "false")

    trajectory = folder / "agent/trajectory.json"
    subprocess.run([sys.executable, "-m", "harbor.utils.trajectory_validator", trajectory], check=True)
    assert all(word in trajectory.read_text() for word in ("context_management", "subagent_trajectory_ref"))
    (transcript,) = folder.glob("agent/transcripts/*.jsonl")
    return next(event for event in map(json.loads, transcript.read_text().splitlines()) if event["type"] == "setup")


if __name__ == "__main__":
    assert trial("true")["ceiling"] < trial("false")["ceiling"], "the flag did not turn compaction off"
    sample = SCRATCH / "sample.json"
    sample.write_bytes(subprocess.check_output([sys.executable, "-m", "pleat", "replay", "--atif", "sample"]))
    subprocess.run([sys.executable, "-m", "harbor.utils.trajectory_validator", sample], check=True)
    print("Harbor gave a reward of 1, with compaction on and off.")
