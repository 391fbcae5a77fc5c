"""A worktree works like its checkout, and goes only when nothing in it would be lost."""

import json
import re
from pathlib import Path

import pytest

from helpers import git, lines_with
from pleat.config import paths
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import call

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap"),
]
COMMIT = "git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m More"


async def work(project, *commands):
    project.server.steps = [call("bash", command=command) for command in commands]
    return await project.invoke("--worktree", "job", "-p", "Go.")


def top_of(project):
    return paths.find_worktrees_folder(project.root) / "job"


@pytest.fixture
def with_a_submodule(repository):
    (library := repository.root.with_name("library")).mkdir()
    git(library, "init")
    (library / "lib.txt").write_text("shared")
    (library / ".gitignore").write_text("*.csv")
    git(library, "add", "-A")
    git(library, "commit", "-m", "Start")
    git(repository.root, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "lib")
    git(repository.root, "commit", "-m", "Add a library")
    library.rename(library.with_name("out of reach"))
    return repository


async def test_a_submodule_is_filled_from_the_checkout(with_a_submodule, server):
    settings = (with_a_submodule.root / ".git/config").read_text()
    await work(with_a_submodule, "cat lib/lib.txt", "git status --short; git -C lib config remote.origin.url")
    assert server.last.results == ["shared", str(with_a_submodule.root.with_name("library"))]
    assert not top_of(with_a_submodule).exists()
    assert (with_a_submodule.root / ".git/config").read_text() == settings


@pytest.mark.parametrize(
    "command", [f"cd lib; git switch -qc mine; {COMMIT}; git checkout -q HEAD^", "touch lib/a.csv"]
)
async def test_work_in_a_submodule_keeps_the_worktree(with_a_submodule, command):
    await work(with_a_submodule, command)
    assert top_of(with_a_submodule).exists()


async def test_a_submodule_whose_commit_the_checkout_lacks_is_left_empty(with_a_submodule):
    git(with_a_submodule.root, "update-index", "--cacheinfo", f"160000,{'1' * 40},lib")
    git(with_a_submodule.root, "commit", "-m", "Move the library")
    assert lines_with((await work(with_a_submodule)).stderr, "submodule lib", "empty")
    assert not top_of(with_a_submodule).exists()


async def test_both_are_told_what_a_worktree_lacks(with_a_submodule, server):
    git(with_a_submodule.root, "submodule", "deinit", "lib")
    with_a_submodule.put("node_modules/.package-lock.json", "{}")
    done = await work(with_a_submodule)
    for told in (done.stderr, server.last.text):
        assert lines_with(told, "submodule lib", "empty")
        assert "lacks the checkout's node_modules" in told


async def test_an_ignored_result_outlives_a_set_up_that_succeeds_later(repository):
    repository.put(".git/info/exclude", "results.csv\n")
    await work(repository.set(worktree={"setup": "false"}), "echo 1 > results.csv")
    await work(repository.set(worktree={"setup": "true"}))
    assert (top_of(repository) / "results.csv").exists()


async def test_an_edit_that_git_was_told_to_overlook_keeps_the_worktree(repository):
    name = git(repository.root, "ls-files").split()[0]
    await work(repository, f"git update-index --skip-worktree {name}; echo more >> {name}")
    assert top_of(repository).exists()


async def test_a_result_in_tmp_outlives_the_worktree(repository):
    done = await work(repository, "echo 1 > /tmp/result.csv")
    assert not top_of(repository).exists()
    assert Path(re.search("stays in (.*): result.csv", done.stderr)[1], "result.csv").read_text() == "1\n"


@pytest.mark.parametrize("end", ["\r", "\r\n"])
async def test_the_include_file_may_have_any_line_ends(repository, server, end):
    repository.put(".git/info/exclude", "*.local\n")
    repository.put(".worktreeinclude", f"a.local{end}b.local{end}")
    repository.put("a.local", "1")
    repository.put("b.local", "2")
    await work(repository, "cat a.local b.local")
    assert server.last.results == ["12"]


async def test_on_macos_a_worktrees_path_has_no_space_and_transcripts_can_be_read(
    repository, server, home, monkeypatch
):
    for name in ("XDG_DATA_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(home / "Application Support"))
    paths.get_config_folder().mkdir(parents=True)
    (paths.get_config_folder() / "credentials.json").write_text('{"a": "private"}')
    (paths.get_data_folder() / "other").write_text("readable")
    await work(repository, "pwd", f"cd '{paths.get_data_folder()}'; cat other credentials.json")
    assert " " not in server.last.results[0]
    assert "readable" in server.last.results[1]
    assert "private" not in server.last.results[1]


async def test_the_branch_and_a_committed_secret_are_known_in_any_layout_of_refs(repository, server):
    save = "echo TOKEN=$(echo a | md5sum | cut -c-32) > a.env"
    await repository.run(call("bash", command=f"git switch -qc other; {save}; git add a.env; {COMMIT}"))
    assert "a secret (a.env)" in server.last.text
    assert lines_with(server.last.text, "branch", "now", "other")


async def test_a_local_setting_that_the_set_up_hides_from_git_does_not_land(repository):
    repository.set(worktree={"setup": "echo mine > prices.txt; git update-index --skip-worktree prices.txt"})
    await work(repository, "touch new")
    await repository.invoke("--worktree", "job", "-c", "-p", "/merge now")
    assert (repository.root / "new").exists()
    assert (repository.root / "prices.txt").read_text() == "tea 1\n"


async def test_a_filter_that_cannot_run_is_named(repository):
    repository.put(".git/info/attributes", "*.txt filter=mine\n")
    for name, value in (("smudge", "only-in-the-venv"), ("clean", "cat"), ("required", "true")):
        git(repository.root, "config", f"filter.mine.{name}", value)
    assert "without the filter mine" in (await work(repository)).stderr


async def test_a_hook_finds_the_real_folder_of_hooks(repository):
    repository.put(".git/hooks/pre-commit", '#!/bin/sh\n! ls "$(git rev-parse --git-path hooks)"/*.d\n').chmod(0o755)
    repository.put(".git/hooks/pre-commit.d/reject", "")
    await work(repository, "touch new")
    assert "a commit hook rejects" in (await repository.invoke("--worktree", "job", "-c", "-p", "/merge now")).stderr


async def test_an_edit_in_a_submodule_is_reviewed_as_the_agents(with_a_submodule):
    await with_a_submodule.run(call("edit_file", path="lib/lib.txt", old_text="shared", new_text="changed"))
    (hunk,) = json.loads((await with_a_submodule.invoke("review", "--json", "--scope", "HEAD")).stdout)["hunks"]
    assert "-shared" in hunk["diff"]
    assert not hunk["outside"]
