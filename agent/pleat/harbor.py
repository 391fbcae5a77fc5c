"""Pleat as an installed agent of Harbor's: `harbor run -a pleat.harbor:Pleat -m PROVIDER/MODEL`."""

import importlib.metadata
import json
import shlex
import tempfile
import zipfile
from pathlib import Path

from harbor.agents.agent_auth_resolution import ModelConnectionSpec
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.task.config import MCPServerConfig
from pydantic import Field

import pleat
import pleat_tools
from pleat.config.loading import ONLY_WHEN_FORCED
from pleat.config.providers.known import GENERIC, PROVIDERS
from pleat.replay import atif
from pleat.transcript import storage
from pleat.version import VERSION

HOME = "/installed-agent"
_THEIR_NAMES = {"google": "gemini", "openai-responses": "openai", "moonshot": "kimi", "dashscope": "qwen"}
KEY_VARIABLE = "PLEAT_MODEL_KEY"
_INSTALL = f"""\
export UV_UNMANAGED_INSTALL={HOME}/uv UV_PYTHON_INSTALL_DIR={HOME}/python PATH=$PATH:{HOME}/uv
command -v uv || curl -LsSf https://astral.sh/uv/install.sh | sh
# The agent may run as another user, who cannot reach a Python in root's home.
case $(uv python find --system '>=3.11') in ~/*) export UV_MANAGED_PYTHON=1; esac
cd {HOME} && uv venv --quiet --python '>=3.11' venv &&
  uv pip install --quiet --compile-bytecode --python venv ./*.whl"""
_RULES = "Your jobs end when you do. Start a server that must stay up with `setsid nohup COMMAND >LOG 2>&1 &`."


class Options(InstalledAgentOptions):
    compaction: bool = Field(default=True, description="If false, Pleat compacts only when the window forces it.")
    context_window: int | None = Field(default=None, description="In tokens. The default is the model's own.")
    max_cost: float | None = Field(default=None, description="In dollars, for each task.")


class Pleat(BaseInstalledAgent):
    capabilities = AgentCapabilities(
        atif=True, base_url=True, native_web_tools=True, reasoning_effort=True, skills=True, mcp_servers=True
    )
    MODEL_CONNECTION = ModelConnectionSpec()
    options_model = Options
    options: Options

    @staticmethod
    def name() -> str:
        return "pleat"

    def version(self) -> str:
        return VERSION

    async def install(self, environment: BaseEnvironment) -> None:
        self._settings()  # A model that cannot be used is refused before the install, not after it.
        await self.ensure_system_dependencies(environment, ("curl", "git"))
        with tempfile.TemporaryDirectory() as folder:
            wheel = _own_wheel(Path(folder))
            await environment.upload_file(wheel, f"{HOME}/{wheel.name}")
        await self.exec_as_root(environment, _INSTALL)

    @with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        """Run Pleat on a task, with the container as its sandbox. The instruction is piped in, to stay text."""
        changes = (word for change in self._settings() for word in ("--set", change))
        command = shlex.join([f"{HOME}/venv/bin/pleat", "--yes", "--json", *changes, "-p"])
        logs = self.environment_logs_dir
        skills = f"ln -sfn {shlex.quote(self.skills_dir)} ~/.config/pleat/skills" if self.skills_dir else ""
        # Harbor knows a cut-off reply by the sentence that is echoed. Any other limit is the task's own result.
        script = f"""\
[ -w ~ ] || export HOME=$(mktemp -d)
mkdir -p ~/.config/pleat && echo {shlex.quote(_RULES)} >> ~/.config/pleat/AGENTS.md
{skills}
printf %s {shlex.quote(instruction)} | {command} >{logs}/report.json 2>{logs}/progress.txt && exit
grep -q '^{{"status": "limit"' {logs}/report.json || {{ tail {logs}/progress.txt; exit 1; }}
if grep -q llm.max_completion_tokens {logs}/report.json; then
  echo The response exceeded its own output token maximum; exit 1
fi"""
        await self.exec_as_agent(environment, script, env={KEY_VARIABLE: self.model_connection.api_key or ""})

    def populate_context_post_run(self, context: AgentContext) -> None:
        """Fill in the usage and the trajectory from the transcript, which is there even if the run was cut short."""
        if not (path := max(self.logs_dir.glob("transcripts/transcript_*.jsonl"), default=None)):
            return
        trajectory = atif.build_trajectory(storage.read(path)[0], path)
        (self.logs_dir / "trajectory.json").write_text(json.dumps(trajectory, indent=1), "utf-8")
        if not (totals := trajectory.get("final_metrics")):  # It ended before its first request.
            return
        context.n_input_tokens = totals["total_prompt_tokens"]
        context.n_cache_tokens = totals["total_cached_tokens"]
        context.n_output_tokens = totals["total_completion_tokens"]
        context.cost_usd = totals["total_cost_usd"]

    def _settings(self) -> list[str]:
        provider, _, model = (self.model_name or "").partition("/")
        address = self.model_connection.user_supplied_base_url
        # To Harbor, "openai" at another address is any server of chat completions.
        provider = GENERIC if provider == "openai" and address else _THEIR_NAMES.get(provider, provider)
        if not model or (provider not in PROVIDERS and not address):
            raise ValueError(
                f"Name the model as PROVIDER/MODEL. With no address, PROVIDER is one of {', '.join(PROVIDERS)}."
            )
        values = {
            "llm.provider": provider if provider in PROVIDERS else GENERIC,
            "llm.model": model,
            "llm.base_url": address,
            "llm.api_key": f"${{{KEY_VARIABLE}}}",
            "llm.context_window": self.options.context_window,
            "llm.reasoning_effort": self.options.reasoning_effort,
            "mcp_servers": {server.name: _describe_server(server) for server in self.mcp_servers},
            "permissions.deny": ["web_search", "web_fetch"] if self.options.disable_web_search else None,
            "agent_loop.max_cost": self.options.max_cost,
            "permissions.sandbox": "off",
            "context_compact.transcript_dir": f"{self.environment_logs_dir}/transcripts",
        }
        given = [f"{key}={json.dumps(value)}" for key, value in values.items() if value]
        return given if self.options.compaction else [*given, *ONLY_WHEN_FORCED]


def _describe_server(server: MCPServerConfig) -> dict[str, object]:
    """Return Pleat's settings for one of a task's MCP servers."""
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args}
    return {"type": server.transport, "url": server.url}


def _own_wheel(folder: Path) -> Path:
    """Build a wheel of the very code that is running here, since no index has Pleat. Return its path."""
    installed, stem = importlib.metadata.distribution("pleat-agent"), f"pleat_agent-{VERSION}"
    path, about = folder / f"{stem}-py3-none-any.whl", f"{stem}.dist-info"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as wheel:
        for package in (Path(str(module.__file__)).parent for module in (pleat, pleat_tools)):
            for file in (file for file in package.rglob("*") if file.is_file() and file.suffix != ".pyc"):
                wheel.write(file, file.relative_to(package.parent))
        for name in ("METADATA", "WHEEL", "entry_points.txt"):
            wheel.writestr(f"{about}/{name}", installed.read_text(name) or "")
        wheel.writestr(f"{about}/RECORD", "".join(f"{name},,\n" for name in (*wheel.namelist(), f"{about}/RECORD")))
    return path
