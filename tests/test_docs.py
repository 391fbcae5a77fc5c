"""The docs say what the code does."""

import json
import os
import re
import shlex
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from helpers import KEY, ROOT, invoke
from pleat.commands import dispatch
from pleat.config import loading
from pleat.config.providers.known import PROVIDERS
from pleat.config.schema import Section, Settings
from pleat.frontends import arguments
from pleat.transcript import events
from pleat.transcript.live import LiveEvent
from server import Step, call

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def defaults(section, prefix=""):
    for name, value in section:
        yield from defaults(value, f"{prefix}{name}.") if isinstance(value, Section) else [(prefix + name, value)]


def test_every_setting_is_listed_with_its_default():
    listed, real = dict(re.findall(r"(?m)^\| `([\w.]+)` \| (.+?) \|", page("settings"))), dict(defaults(Settings()))
    assert listed.keys() == real.keys()
    for key in real.keys() - {"agent_loop.cwd", "context_compact.transcript_dir"}:
        assert json.loads(listed[key].strip("`")) == json.loads(json.dumps(real[key])), key


def test_every_command_and_flag_is_listed():
    usage = page("usage").replace("\\|", "|")
    assert set(re.findall(r"`(/[a-z][^`]*)`", usage)) >= {command.usage for command in dispatch.BUILT_IN.values()}
    assert set(re.findall(r"`(/[a-z]+)", usage)) <= dispatch.BUILT_IN.keys()
    helps = [invoke(*name, "--help").stdout for name in [[], *([name] for name in arguments.COMMANDS)]]
    flag = re.compile(r"(?<![\w-])--[a-z][a-z-]+")
    assert set(flag.findall(usage)) == set(flag.findall("".join(helps)))
    assert all(f"`pleat {name}" in usage for name in arguments.COMMANDS)


def test_every_event_is_listed():
    assert all(
        f"`{kind.model_fields['type'].default}`" in page("transcript")
        for kind in typing.get_args(typing.get_args(events.AnyEvent)[0])
    )


def test_every_live_event_is_listed_for_scripts():
    listed = set(re.findall(r"(?m)^\| `(\w+)` \|", page("scripts").partition("## Events")[2]))
    assert listed == {kind.type for kind in typing.get_args(LiveEvent)}


async def test_every_tool_is_listed_with_its_arguments(project, server):
    await project.run()
    offered = {}
    for tool in (each["function"] for each in server.last.body["tools"]):
        required = tool["parameters"].get("required", [])
        offered[tool["name"]] = ", ".join(
            name + "?" * (name not in required) for name in tool["parameters"]["properties"]
        )
    assert dict(re.findall(r"(?m)^\| `(\w+)\((.*)\)` \|", page("tools"))) == offered


EXAMPLES = re.findall(r"(?m)^\| `(\{.*\})` \| ?`?(\w*)`? \| (\w+) \|", page("providers"))


@pytest.mark.parametrize(
    ("example", "variable", "protocol"), EXAMPLES, ids=[json.loads(e[0])["provider"] for e in EXAMPLES]
)
async def test_each_providers_example_works(project, server, monkeypatch, example, variable, protocol):
    monkeypatch.setenv(variable or "UNUSED", KEY)
    project.settings["llm"] = json.loads(example)
    llm = project.set().config.settings.llm
    assert llm.is_complete
    assert llm.api_key == (KEY if variable else "")
    assert len(EXAMPLES) == len(PROVIDERS)
    assert PROVIDERS[llm.provider].protocol == protocol
    if llm.provider not in ("azure", "bedrock", "vertex", "chatgpt"):  # Their own tests have their credentials.
        await project.set(llm={"base_url": server.url}).run()
        assert server.last.body["model"] == llm.model


def test_every_settings_example_loads(tmp_path, monkeypatch):
    examples = [
        block
        for file in PAGES
        for block in re.findall(r"(?s)```json\n(.*?)```", file.read_text())
        if '"parent"' not in block
    ]
    for example in [*examples, (ROOT / "settings.example.json").read_text()]:
        for name in re.findall(r"\$\{(\w+)\}", example):
            monkeypatch.setenv(name, KEY)
        (file := tmp_path / "example.json").write_text(example)
        assert loading.load(file).sources


@pytest.mark.parametrize("example", re.findall(r"(?s)```python\n(.*?)```", page("python")), ids=["tool", "events"])
def test_the_python_examples_print_what_they_say(project, server, example):
    loading.get_user_file().parent.mkdir(parents=True)
    loading.get_user_file().write_text(json.dumps({"llm": project.settings["llm"]}))
    server.steps = [call("weather", city="Oslo"), Step("Yes.")]
    printed = subprocess.check_output([sys.executable, "-c", example], cwd=project.root, text=True)
    assert printed == example.partition("# Prints: ")[2]
    assert not server.requests or server.last.results == ["Rain in Oslo."]


SHELL_EXAMPLES = [
    shlex.split(line, comments=True)
    for file in PAGES
    for block in re.findall(r"(?s)```sh\n(.*?)```", file.read_text())
    for line in re.findall(r"(?m)\bpleat((?: [^<\n]*)?)(?:<.*)?$", block.replace("\\\n", ""))
]


def test_every_command_line_in_the_examples_is_understood():
    assert len(SHELL_EXAMPLES) > 15
    assert all(map(arguments.parse, SHELL_EXAMPLES))


@pytest.mark.slow
def test_the_made_up_days_figures_are_those_of_the_benchmark():
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/cost.py"], text=True)
    assert printed in page("benchmarks")


async def test_the_hook_examples_format_a_file_and_report_its_types(project, server, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    examples = [json.loads(block) for block in re.findall(r"(?s)```json\n(.*?)```", page("hooks"))]
    project.set(hooks={"PostToolUse": [example["hooks"]["PostToolUse"][0] for example in examples]})
    await project.run(call("write_file", path="a.py", content="x:int='1'"))
    assert (project.root / "a.py").read_text() == 'x: int = "1"\n'
    assert "Incompatible types" in server.last.text


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_lead_somewhere(file):
    for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", file.read_text()):
        text = (file.parent / target).read_text()
        headings = [
            re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not heading or heading in headings, (target, heading)
