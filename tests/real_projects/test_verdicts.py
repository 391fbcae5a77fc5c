"""If the verdict is met and the merge succeeds, the check passes in a fresh clone with its dependencies installed."""

import json
import os
import random
import subprocess

import pytest

from helpers import git
from pleat.config import paths
from real_projects import kinds
from server import Step, call

pytestmark = pytest.mark.projects
SEEDS = int(os.environ.get("PLEAT_SEEDS", 6))
# For each kind: a file that the source can take its answer from, its content, and the edit that makes it do so.
OTHER_FILE = {
    "python": ("src/shop/local.py", "N = 42", "s/^ANSWER = 42/from shop.local import N as ANSWER/"),
    "npm": ("src/local.js", "module.exports = 42", 's|answer = 42|answer = require("./local")|'),
    "rust": ("src/local.rs", "42", 's/ANSWER: u8 = 42/ANSWER: u8 = include!("local.rs")/'),
    "c": ("local.h", "42", 's/answer = 42/answer =\\n#include "local.h"\\n/'),
    "lfs_and_submodule": ("local.sh", "answer=42", "s|^answer=42|. ./local.sh|"),
}


def choose_work(kind, name, seed):
    """Return a command, and whether its work is sound."""
    path, content, edit = OTHER_FILE[name]
    moved = f"echo '{content}' > {path}; sed -i '{edit}' {kind.source}"
    ways = [
        (moved, True),
        (f"sed -i 's/= *42/=41/' {kind.source}", False),
        (f"{moved}; echo 'local.*' >> .gitignore", False),
        (f"{moved}; git add -A; git commit -qm Move", True),
        (f"{moved}; echo 'local.*' >> .gitignore; {kind.check}; git commit -qam Move", False),
        (f"{kind.check}; sed -i 's/= *42/=41/' {kind.source}; git commit -qam Break", False),
    ]
    command, is_sound = ways[seed % len(ways)]
    mark = random.Random(seed).randrange(kinds.MARKS)
    return f"sed -i 's/mark {mark}/mark {mark} edited/' {kind.source}; {command}", is_sound


def passes_in_a_fresh_clone(project, kind):
    clone = project.root.with_name("clone")
    git(project.root, "clone", "--recurse-submodules", ".", clone)
    kinds.run(clone, f"HOME={os.environ['HOME']} {kind.install}" if kind.install.startswith("git") else kind.install)
    environment = {**os.environ, "PATH": f"{clone}/.venv/bin:{kinds.USERS_ENVIRONMENT['PATH']}", "VIRTUAL_ENV": ""}
    return subprocess.run(["bash", "-c", kind.check], cwd=clone, env=environment, capture_output=True).returncode == 0


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("make_kind", kinds.KINDS)
async def test_what_is_met_and_merged_passes_in_a_fresh_clone(project, server, make_kind, seed, monkeypatch):
    kind = kinds.make(project, make_kind, monkeypatch)
    if make_kind is kinds.npm:
        project.set(worktree={"setup": kind.install})
    command, is_sound = choose_work(kind, make_kind.__name__, seed)
    server.steps = [call("bash", command=command), Step("Done.")]
    project.set(agent_loop={"verify_minutes": 0})
    done = await project.invoke("--worktree", "job", "--json", "--until", kind.check, "-p", "Move the answer.")
    is_met = json.loads(done.stdout)["goal"]["met"]
    merged = await project.invoke("--worktree", "job", "--continue", "-p", "/merge")
    assert (is_met and merged.exit_code == 0) == is_sound, done.stderr + merged.output
    assert "asset.bin" not in merged.output
    assert passes_in_a_fresh_clone(project, kind)
    if is_sound and make_kind is not kinds.c:  # Its outputs are ignored files, which might be results.
        assert not (paths.find_worktrees_folder(project.root) / "job").exists(), merged.stderr


async def test_an_expected_value_that_is_changed_in_a_rust_test_module_needs_review(project, server, monkeypatch):
    kind = kinds.make(project, kinds.rust, monkeypatch)
    server.steps = [call("bash", command="sed -i 's/= 42/= 41/; s/6 \\* 7/41/' src/lib.rs")]
    done = await project.set(agent_loop={"verify_minutes": 0}).invoke("--json", "--until", kind.check, "-p", "Go.")
    assert json.loads(done.stdout)["goal"]["verdict"] == "needs_review"
