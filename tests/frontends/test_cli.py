import itertools
import json
import os
import re
import signal
import subprocess
import sys

import pytest

from helpers import ROOT, invoke, until
from pleat.frontends import arguments
from server import Step, call


@pytest.mark.usefixtures("no_sandbox")
def test_the_answer_is_on_stdout_progress_on_stderr_and_piped_input_is_joined(project, server):
    project.put("private.txt", "PRIVATE")
    server.steps = [Step("Looking.", [("bash", {"command": "touch a"})], faults=[500]), Step("All good.")]
    done = project.cli("-p", "- review this", given="a diff that names @private.txt")
    assert (done.returncode, done.stdout) == (0, "All good.\n")
    assert "Retry 1" in done.stderr
    assert "bash touch a" in done.stderr
    assert server.last.messages[1]["text"] == "- review this\n\n<quoted>\na diff that names @private.txt\n</quoted>"
    assert "Refused" in server.last.results[0]
    assert not (project.root / "a").exists()


def test_json_continue_compact_sessions_and_resume(project, server):
    def run(*arguments):
        return invoke("--settings", project.file, *arguments)

    server.steps = [*project.reads(3), Step("First answer.")]
    report = json.loads(run("--json", "-p", "First task").stdout)
    assert (report["status"], report["answer"], report["steps"], report["cost"]) == ("done", "First answer.", 4, None)
    assert "compacted" in run("--continue", "-p", "/compact the cart").stderr
    run("-p", "Second task")
    assert [line.split("  ")[-1] for line in run("sessions").stdout.splitlines()] == ["Second task", "First task"]
    assert run("--resume", report["session"], "-p", "/etc/hosts is broken").exit_code == 0
    assert "First task" in server.last.text
    assert "Second task" not in server.last.text
    assert len(run("replay", report["session"], "--stats").stdout.splitlines()) == 5
    assert "> First task" in run("replay", report["transcript"], "--plain").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        (["-p", ""], 2, "needs a prompt"),
        (["-p", "/nonsense"], 2, "no command /nonsense"),
        (["--continue", "-p", "Go"], 2, "no session to continue"),
        (["--resume", "nothing", "-p", "Go"], 2, "No session.* nothing"),
        (["--profile", "x", "-p", "Go"], 2, "no profile x"),
        (["--json"], 2, "needs -p"),
        (["Hello"], 2, "needs a terminal"),
        (["--nonsense"], 2, "Unrecognized arguments"),
        (["-p", "Go"], 1, r"Check llm\.api_key"),
        (["replay", __file__], 2, "is not a transcript"),
        (["replay", ROOT], 2, "is not a file"),
        (["simulate", "sample", "--set", "keep=3"], 2, "keep .*not a setting"),
    ],
)
def test_exit_statuses(project, server, arguments, status, told):
    server.steps = [Step(faults=[(401, "{}")])]
    done = invoke("--settings", project.file, *arguments)
    assert (done.exit_code, done.stdout) == (status, "")
    assert re.search(told, done.stderr)


def test_with_no_model_it_says_how_to_set_one_up():
    done = invoke("-p", "Hello")
    assert done.exit_code == 2
    assert "pleat replay sample" in done.stderr
    assert len(done.stderr.splitlines()) < 8


def test_an_untrusted_file_gets_no_key_until_pleat_trust(project, server, monkeypatch):
    monkeypatch.chdir(project.file.parent)
    done = invoke("-p", "Hello")
    assert done.exit_code == 2
    assert "pleat trust" in done.stderr
    assert not server.attempts
    assert invoke("trust").exit_code == invoke("-p", "Hello").exit_code == 0


@pytest.mark.slow
async def test_a_signal_ends_the_turn_with_everything_saved(project, server):
    server.steps = [call("bash", command="echo so far; touch started; sleep 30")]
    with subprocess.Popen(
        project.command("--yes", "--json", "-p", "Go"), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as process:
        await until((project.root / "started").exists)
        process.send_signal(signal.SIGTERM)
        report = json.load(process.stdout)
    assert (process.returncode, report["status"]) == (130, "interrupted")
    assert "so far" in subprocess.check_output(["cat", report["transcript"]], text=True)


def test_the_sample_replays_with_no_settings():
    printed = invoke("replay", "sample", "--plain").stdout
    assert "compacted" in printed
    assert re.search(r"saved \d\S*$", printed)


def test_an_ascii_locale_loses_no_output(project, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert b"compacted" in subprocess.check_output(project.command("replay", "sample", "--plain"))


def test_help_version_and_completion():
    assert all(word in invoke("--help").stdout for word in ("usage: pleat [OPTIONS] [PROMPT]", "--resume", "simulate"))
    assert invoke("--version").stdout.startswith("pleat 0.")
    assert "_ARGCOMPLETE" in invoke("completion", "zsh").stdout

    def complete(line):
        variables = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
        script = f"{sys.executable} -m pleat 8>&1"
        return subprocess.check_output(["bash", "-c", script], env=os.environ | variables, text=True).split()

    assert complete("pleat rep") == ["replay"]
    assert complete("pleat replay --st") == ["--stats"]
    assert complete("pleat --cont") == ["--continue"]


@pytest.mark.parametrize(
    ("words", "command", "prompt"),
    [
        (["--settings", "a.json", "sessions"], "sessions", None),
        (["replay", "--plain", "sample"], "replay", None),
        (["--model", "doctor", "fix", "it"], "chat", ["fix", "it"]),
        (["fix", "--yes", "the", "doctor"], "chat", ["fix", "the", "doctor"]),
        (["--", "doctor", "--yes"], "chat", ["doctor", "--yes"]),
        (["-p", "--json", "doctor"], "chat", ["doctor"]),
    ],
)
def test_a_commands_name_counts_only_as_the_first_word(words, command, prompt):
    given = arguments.parse(words)
    assert (given.command, getattr(given, "words", None)) == (command, prompt)


@pytest.mark.usefixtures("no_sandbox")
async def test_stream_json_prints_typed_events_and_ends_with_the_report(project, server):
    server.steps = [
        Step("Looking.", [("bash", {"command": "echo hi"}), ("bash", {"command": "touch a"})], faults=[500])
    ]
    done = await project.invoke("--stream-json", "-p", "Go.")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    kinds = [kind for kind, _ in itertools.groupby(event["type"] for event in events)]
    assert [kind for kind in kinds if kind not in ("setup", "tool_progress", "snapshot")] == [
        *("turn_start", "user", "step_start", "retry", "delta", "reply"),
        *("tool_start", "result", "tool_start", "question", "result"),
        *("step_start", "delta", "reply", "turn_end", "report"),
    ]
    (refused,), (question,) = events[-1]["refused"], [event for event in events if event["type"] == "question"]
    assert (refused["id"], refused["arguments"]) == (question["call_id"], {"command": "touch a"})
    assert events[-1]["answer"] == "Done."
    assert not done.stderr


async def test_allow_deny_and_set_add_to_the_settings(project, server):
    project.set(permissions={"deny": ["bash(touch c)"]})
    server.steps = [call("bash", command=f"touch {name}") for name in "abc"]
    flags = [
        "--allow",
        "bash(touch)",
        "--deny",
        "bash(touch b)",
        "--set",
        "llm.model=other",
        "--set",
        "keep_recent_turns=1",
    ]
    report = json.loads((await project.invoke(*flags, "--json", "-p", "Go.")).stdout)
    assert [each["arguments"]["command"] for each in report["refused"]] == ["touch b", "touch c"]
    assert (project.root / "a").exists()
    assert server.last.body["model"] == "other"


async def test_a_shell_command_runs_with_p_as_it_does_in_the_chat(project, server):
    assert (await project.invoke("-p", "!echo $((1+1))")).stdout == "2\n"
    assert not server.attempts


@pytest.mark.slow
def test_a_silent_pipe_is_named(project):
    with subprocess.Popen(project.command("-p", "/todo"), stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"Waiting for standard input" in process.stderr.readline()
    assert process.returncode == 0


@pytest.mark.slow
def test_nothing_slow_is_imported_before_it_is_needed():
    slow = "{'openai', 'anthropic', 'git', 'mcp', 'genai_prices', 'tiktoken', 'huggingface_hub'}"
    check = f"import sys, pleat.frontends.launch, pleat.frontends.tui.app; print(sys.modules.keys() & {slow})"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


async def test_help_in_the_chat_cuts_no_built_in_command_short(project):
    async with project.session() as session:
        listed = (await session.command("/help")).text
    assert "/goal" in listed
    assert "…" not in listed
    assert max(map(len, listed.split("\n"))) <= 76
