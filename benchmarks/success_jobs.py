"""The jobs of the benchmark of success. A job is a starting tree, some prompts, and a hidden test file for each task.

A job's folder has `job.toml` with its `prompts`, and `hidden/`. Its trees are either the folders `start/` and
`solution/`, or two releases of a PyPI `package`, which `start` and `solution` in job.toml name.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pleat_tools.sandbox.sandbox import Sandbox, find_best_back_end
from pleat_tools.shell.jobs import Restrictions
from pleat_tools.support.workspace import Workspace

SHIPPED = Path(__file__).parent / "jobs"


@dataclass(frozen=True)
class BenchmarkJob:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def prompts(self) -> list[str]:
        return [prompt.strip() for prompt in self._settings["prompts"]]

    @property
    def _settings(self) -> dict[str, Any]:
        return tomllib.loads((self.folder / "job.toml").read_text())

    def fetch_tree(self, side: str, cache: Path) -> Path:
        """Return the folder of the "start" or the "solution" tree. A release is downloaded into `cache` once."""
        if "package" not in self._settings:
            return self.folder / side
        release = f"{self._settings['package']}=={self._settings[side]}"
        unpacked = cache / "releases" / release
        if not unpacked.exists():
            unpacked.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=unpacked.parent) as folder:
                _run_pip(
                    make_environment(cache),
                    "download",
                    "--no-deps",
                    "--no-binary",
                    self._settings["package"],
                    "-d",
                    folder,
                    release,
                )
                (archive,) = Path(folder).glob("*.tar.gz")
                with tarfile.open(archive) as packed:
                    packed.extractall(folder, filter="data")
                Path(folder, archive.name.removesuffix(".tar.gz")).rename(unpacked)
        return unpacked

    def lay_out(self, work: Path, cache: Path) -> None:
        """Copy the starting tree into `work`, and commit it to a new repository."""
        shutil.copytree(self.fetch_tree("start", cache), work, dirs_exist_ok=True)
        script = "git init -q; git config user.name Benchmark; git config user.email benchmark@example.com; "
        script += (
            "git config commit.gpgsign false; echo __pycache__ >> .git/info/exclude; git add -A; git commit -qm Start"
        )
        subprocess.run(["sh", "-ec", script], cwd=work, check=True)

    def judge(self, tree: Path, python: Path) -> dict[str, bool]:
        """Return whether each task's hidden tests pass. They run a model's code, so they run in the sandbox."""
        with tempfile.TemporaryDirectory(dir=python.parents[2]) as name:
            folder = Path(name)
            shutil.copytree(self.folder / "hidden", folder / "hidden")
            (folder / "hidden/pytest.ini").touch()
            sandbox = Sandbox(Workspace(folder / "hidden", folder / "scratch"), find_best_back_end())
            enclosure = sandbox.enclose("", folder / "hidden", Restrictions())
            variables = {
                **enclosure.variables,
                "PATH": os.environ["PATH"],
                "PYTHONPATH": f"{tree}/src:{tree}",
                "PYTHONDONTWRITEBYTECODE": "1",
            }

            def passes(task: Path) -> bool:
                command = [*enclosure.prefix, str(python), "-m", "pytest", "-q", task.name]
                with contextlib.suppress(subprocess.TimeoutExpired):
                    run = subprocess.run(command, cwd=task.parent, env=variables, capture_output=True, timeout=120)
                    return run.returncode == 0
                return False

            with contextlib.closing(sandbox):
                return {task.stem: passes(task) for task in sorted(folder.glob("hidden/test_*.py"))}


def load(names: list[str]) -> list[BenchmarkJob]:
    """Return the jobs with these names or folders, or all shipped jobs if none is named."""
    folders = [SHIPPED / name if (SHIPPED / name).exists() else Path(name).resolve() for name in names]
    if missing := [str(folder) for folder in folders if not (folder / "job.toml").exists()]:
        sys.exit(f"There is no job.toml in {', '.join(missing)}.")
    return [BenchmarkJob(folder) for folder in folders or sorted(file.parent for file in SHIPPED.glob("*/job.toml"))]


def make_environment(cache: Path) -> Path:
    """Return the path of a Python that has pytest and nothing else. It is made in `cache` once."""
    python = cache / "venv/bin/python"
    if not python.with_name("pytest").exists():
        venv.create(cache / "venv", with_pip=True)
        _run_pip(python, "install", "pytest")
    return python


def _run_pip(python: Path, *arguments: str) -> None:
    done = subprocess.run([python, "-m", "pip", "--quiet", *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"pip {arguments[0]} failed: {done.stderr[-500:]}")
