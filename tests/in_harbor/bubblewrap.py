"""An environment for Harbor that needs no Docker: this machine's programs, with the task's folders laid over them."""

import asyncio
import os
import shutil
import tempfile
from pathlib import Path

from harbor.environments.base import BaseEnvironment, ExecResult

OWN_FOLDERS = ("agent-home", "app", "installed-agent", "logs", "solution", "tests", "tmp")


class Bubblewrap(BaseEnvironment):
    @staticmethod
    def type():
        return "bubblewrap"

    def _validate_definition(self):
        assert shutil.which("bwrap")

    async def start(self, force_build):
        self._root = Path(tempfile.mkdtemp(dir=os.environ["SCRATCH"]))
        for folder in (*OWN_FOLDERS, "logs/agent", "logs/verifier", "logs/artifacts"):
            (self._root / folder).mkdir()
        (tools := self._root / "installed-agent/uv").mkdir()
        shutil.copy(shutil.which("uv"), tools)  # so that the agent need not download it

    async def stop(self, delete):
        shutil.rmtree(self._root)

    def _outside(self, path):
        return self._root / str(path).lstrip("/")

    async def upload_file(self, source_path, target_path):
        shutil.copy(source_path, self._outside(target_path))

    async def upload_dir(self, source_dir, target_dir):
        shutil.copytree(source_dir, self._outside(target_dir), dirs_exist_ok=True)

    async def download_file(self, source_path, target_path):
        shutil.copy(self._outside(source_path), target_path)

    async def download_dir(self, source_dir, target_dir):
        shutil.copytree(self._outside(source_dir), target_dir, dirs_exist_ok=True)

    async def exec(self, command, cwd=None, env=None, timeout_sec=None, user=None):
        mounts = ["--dev", "/dev", "--proc", "/proc"]
        for folder in Path("/").iterdir():
            mounts += [] if folder.name in (*OWN_FOLDERS, "dev", "proc") else ["--ro-bind-try", folder, folder]
        for name in OWN_FOLDERS:
            mounts += ["--bind", self._root / name, f"/{name}"]
        process = await asyncio.create_subprocess_exec(
            *("bwrap", *mounts, "--chdir", cwd or "/app", "bash", "-c", command),
            env={**os.environ, "HOME": "/agent-home", "PYTHONPATH": "", **(self._merge_env(env) or {})},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        printed, complaint = await asyncio.wait_for(process.communicate(), timeout_sec)
        return ExecResult(stdout=printed.decode(), stderr=complaint.decode(), return_code=process.returncode)
