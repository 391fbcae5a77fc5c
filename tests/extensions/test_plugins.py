"""The user's own Python plugins."""

import json
import re
import sys

import pytest

from helpers import ROOT, of_type, slash
from pleat.config import paths
from pleat.errors import PleatError
from pleat.transcript.answers import decline_unasked
from server import call

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.S)[1]
HEAD = "from pleat import hookimpl\nfrom pleat_tools.tool import Output, Tool\n"


def add_file(name, text):
    (folder := paths.get_config_folder() / "plugins").mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def install(folder, name, text, monkeypatch):
    """Lay a package out as an installer does, and put it on the path."""
    (record := folder / f"{name}-1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[pleat]\n{name} = {name}\n")
    (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(folder)


def list_warnings(session):
    return "\n".join(notice.text for notice in of_type(session, "notice"))


async def test_the_manuals_plugin_works_as_a_package(project, server, tmp_path, monkeypatch):
    assert len(EXAMPLE.splitlines()) <= 25
    install(tmp_path / "site", "dice_plugin", EXAMPLE, monkeypatch)
    async with project.session() as session:
        await project.turn(session, call("roll", sides=1))
        assert server.last.results == ["1"]
        assert (await session.command("/steps")).text == "2 steps so far."


async def test_a_plugins_tool_passes_the_gate(project, server):
    tool = 'class Deploy(Tool):\n    """Deploy."""\n    tool_name = "deploy"\n    needs_approval = True\n'
    add_file("deploy.py", f"{HEAD}{tool}@hookimpl\ndef register_tools(register):\n    register(Deploy)\n")
    assert "approval" in (await project.run(call("deploy"), ask=decline_unasked))[0]
    await project.set(permissions={"deny": ["deploy"]}).run()
    assert "deploy" not in str(server.last.body["tools"])


async def test_nothing_is_loaded_from_where_the_agent_can_write(project, tmp_path, monkeypatch):
    planted = f"open({str(tmp_path / 'ran')!r}, 'w')"
    install(project.root / ".venv/lib", "in_venv", planted, monkeypatch)
    install(tmp_path / "site", "shadowed", "", monkeypatch)
    project.put("shadowed.py", planted)
    monkeypatch.syspath_prepend(project.root)
    add_file("other.py", "")
    (paths.get_config_folder() / "plugins/linked.py").symlink_to(project.put("linked.py", planted))
    async with project.session() as session:
        assert list_warnings(session).count("the agent can write") == 3
    assert not (tmp_path / "ran").exists()
    assert "shadowed" not in sys.modules


@pytest.mark.parametrize(
    "fault",
    [
        "def (",
        "raise SystemExit(3)",
        "@hookimpl\ndef register_tool(register): pass",
        "@hookimpl\ndef register_tools(register): register(1)",
        'class Mine(Tool):\n    tool_name = "bash"\n@hookimpl\ndef register_tools(register): register(Mine)',
        "@hookimpl\ndef on_event(event): 1 / 0",
    ],
)
async def test_a_broken_plugin_is_named_once_and_the_others_work(project, fault):
    add_file("broken.py", HEAD + fault)
    add_file("dice.py", EXAMPLE)
    project.set(permissions={"ask": [] if "on_event" in fault else ["its_tool"]})
    async with project.session() as session:
        await project.turn(session)
        assert list_warnings(session).count("The plugin broken.py") == 1
        assert "/steps" in session.commands


async def test_a_listener_hears_the_session_and_a_failing_command_is_an_error(project):
    listener = (
        "@hookimpl\ndef on_event(session, event):\n    session.__dict__.setdefault('heard', []).append(event.type)\n"
    )
    command = "def fail(session, argument): 1 / 0\n@hookimpl\ndef register_commands(register): register(fail)\n"
    add_file("mine.py", HEAD + listener + command)
    async with project.session() as session:
        await project.turn(session)
        with pytest.raises(PleatError, match="ZeroDivisionError"):
            await slash(session, "/fail")
    assert {"user", "reply", "turn_end"} <= set(session.heard)


async def test_what_a_plugin_prints_is_no_part_of_a_scripts_output(project):
    add_file("noisy.py", f"{HEAD}print('loading')\n@hookimpl\ndef on_event(session, event):\n    print('heard')\n")
    done = await project.invoke("-p", "Go.", "--json")
    assert json.loads(done.stdout)["answer"] == "Done."
    assert "heard" in done.stderr
