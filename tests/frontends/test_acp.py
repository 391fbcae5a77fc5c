"""`pleat acp` as a real process, driven by the official SDK's client."""

import asyncio
import os
import shlex
import shutil
import subprocess

import acp
import pytest
from acp import schema

from helpers import until
from server import Step, call


class Editor:
    def __init__(self):
        self.updates, self.questions = [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.questions.append(tool_call)
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=options[0].option_id))

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]


@pytest.mark.slow
@pytest.mark.usefixtures("no_sandbox")
async def test_an_editor_drives_a_session_and_loads_it_again(project, server, tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    (folder / "cart.py").write_text("total = 1\n")
    edit = Step(reasoning="Hm.", calls=[("edit_file", {"path": "cart.py", "old_text": "1", "new_text": "2"})])
    todo = call("todo", items=[{"id": "1", "text": "Tax", "status": "running"}])
    server.steps = [todo, edit, call("bash", command="touch made"), Step("It is 2."), Step("Never ends", hang=True)]
    editor = Editor()
    async with acp.spawn_agent_process(editor, *project.command("acp"), env=dict(os.environ)) as (agent, _):
        await agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        made = await agent.new_session(cwd=str(folder), mcp_servers=[])
        id = made.session_id

        def say(text):
            return agent.prompt(session_id=id, prompt=[schema.TextContentBlock(text=text)])

        assert (await say("Make it 2.")).stop_reason == "end_turn"
        assert (folder / "made").exists()
        said = "".join(chunk.content.text for chunk in editor.of("agent_message_chunk"))
        assert said.endswith("It is 2.")
        assert editor.of("agent_thought_chunk")
        (diff,) = (
            block for update in editor.of("tool_call_update") for block in update.content or () if block.type == "diff"
        )
        assert (diff.path, diff.old_text, diff.new_text) == (str(folder / "cart.py"), "total = 1", "total = 2")
        assert editor.questions[0].tool_call_id == editor.of("tool_call")[-1].tool_call_id
        assert editor.of("plan")[0].entries[0].status == "in_progress"
        assert editor.of("usage_update")[-1].size == 128_000
        assert "compact" in [each.name for each in editor.of("available_commands_update")[0].available_commands]

        waiting = asyncio.ensure_future(say("Again."))
        await until(server.hanging.is_set)
        await agent.cancel(session_id=id)
        assert (await waiting).stop_reason == "cancelled"

        await agent.set_session_mode(session_id=id, mode_id="ask")
        options = (await agent.set_config_option(config_id="model", session_id=id, value="other")).config_options
        assert [option.current_value for option in options] == ["ask", "other", "default"]
        effort = next(option for option in options if option.category == "thought_level")
        options = (await agent.set_config_option(config_id=effort.id, session_id=id, value="high")).config_options
        assert options[-1].current_value == "high"
        await say("/todo")
        assert "[running] Tax" in editor.of("agent_message_chunk")[-1].content.text
        with pytest.raises(acp.RequestError, match="no command /nonsense"):
            await say("/nonsense")

        (listed,) = (await agent.list_sessions(cwd=str(folder))).sessions
        editor.updates.clear()
        await agent.load_session(cwd=str(folder), session_id=listed.session_id, mcp_servers=[])
        await until(lambda: editor.of("available_commands_update"))
        assert [each.content.text for each in editor.of("user_message_chunk")] == ["Make it 2.", "Again."]

        server.steps = []
        await say("/new")
        await say("Afresh.")
        assert server.last.roles == ["user"]
        assert len((await agent.list_sessions(cwd=str(folder))).sessions) == 2


@pytest.mark.live
@pytest.mark.skipif(not shutil.which("acpx"), reason="needs acpx")
@pytest.mark.usefixtures("no_sandbox")
def test_acpx_drives_a_turn_with_an_edit_and_a_question(project, server):
    server.steps = [
        call("write_file", path="a.py", content="x = 1\n"),
        call("bash", command="touch made"),
        Step("All done."),
    ]
    command = ["acpx", "--agent", shlex.join(project.command("acp")), "--cwd", project.root, "--approve-all"]
    printed = subprocess.check_output([*command, "--format", "json", "exec", "Go."], text=True, timeout=120)
    assert all(text in printed for text in ("session/request_permission", '"type":"diff"', "done.", "end_turn"))
    assert (project.root / "made").exists()


@pytest.mark.live
@pytest.mark.skipif(not shutil.which("acpx"), reason="needs acpx")
def test_acpx_cancels_a_turn(project, server):
    server.steps = [Step("Never ends ", hang=True)]
    acpx = [
        "acpx",
        "--agent",
        shlex.join(project.command("acp")),
        "--cwd",
        project.root,
        "--format",
        "json",
        "--ttl",
        "1",
    ]
    subprocess.run([*acpx, "sessions", "new"], check=True, timeout=60)
    with subprocess.Popen([*acpx, "prompt", "Go."], stdout=subprocess.PIPE, text=True) as turn:
        assert any("Never" in line for line in turn.stdout)
        subprocess.run([*acpx, "cancel"], check=True, timeout=60)
        assert '"stopReason":"cancelled"' in turn.communicate(timeout=60)[0]


@pytest.mark.slow
async def test_sign_in_methods_a_form_a_range_of_lines_and_a_refusal(project, server):
    class WithForms(Editor):
        async def create_elicitation(self, message, mode, **_):
            return schema.AcceptElicitationResponse(action="accept", content={"answer": f"{message} Blue."})

    link = schema.ResourceContentBlock(name="a", uri=project.put("a.txt", "one\ntwo\nthree\nfour\n").as_uri() + "#L2:3")
    server.steps = [call("ask_user", question="Colour?"), Step("No.", finish="content_filter")]
    able = schema.ClientCapabilities.model_validate({"elicitation": {"form": {}}, "auth": {"terminal": True}})
    async with acp.spawn_agent_process(
        WithForms(), *project.command("acp"), env=dict(os.environ), use_unstable_protocol=True
    ) as (agent, _):
        methods = (await agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_capabilities=able)).auth_methods
        made = await agent.new_session(cwd=str(project.root), mcp_servers=[])
        assert (await agent.prompt(session_id=made.session_id, prompt=[link])).stop_reason == "refusal"
    assert [method.id for method in methods] == ["set-up", "chatgpt"]
    assert "Colour? Blue." in server.last.text
    assert "two\nthree\n[lines 2–3" in server.last.text
