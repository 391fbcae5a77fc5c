"""A goal is not met by a package that a fresh install would lack."""

import json
import subprocess
import sys

import pytest

from helpers import git
from server import call

SITE = ".venv/lib/python3/site-packages"
KINDS = {
    "python": (
        "requirements.txt",
        f"mkdir -p {SITE}/tz {SITE}/py_tz-1.0.dist-info; touch .venv/pyvenv.cfg; echo zone=1 > {SITE}/tz/__init__.py;"
        f"(echo; echo tz/__init__.py,,) > {SITE}/py_tz-1.0.dist-info/RECORD",
        "from tz import zone",
        f"PYTHONPATH={SITE} {sys.executable} -B app",
    ),
    "node": (
        "package.json",
        "mkdir -p node_modules/py-tz; cd node_modules; touch .package-lock.json py-tz/package.json; cd ..",
        "test -e node_modules/py-tz/package.json # require('py-tz')",
        "sh app",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("how", ["undeclared", "declared", "declared elsewhere", "along with another", "optional"])
async def test_a_package_that_the_agent_installs_must_be_declared(project, server, kind, how):
    manifest, install, code, check = KINDS[kind]
    git(project.root, "init")
    project.put(".gitignore", ".venv/\nnode_modules/\n")
    project.put(manifest, "# py-tz\n" if kind == "python" else '{"keywords": [\n"py-tz"]}\n')
    project.put("install", install)
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    if how == "optional":
        code = f"exit(0)\n{code}" if kind == "python" else f"exit 0\n{code}"
    server.steps = [
        call("bash", command=f"sh install {'calendar' if how == 'along with another' else 'Py-TZ==1.0'}"),
        call("write_file", path="app", content=code),
    ]
    if how == "declared":
        server.steps.append(call("bash", command=f"""echo '{{"dependencies": {{"py-tz": "1"}}}}' > {manifest}"""))
    if how == "declared elsewhere":
        project.put("requirements/base.txt", "py_tz\n")
    goal = json.loads((await project.invoke("--json", "--until", check, "-p", "Use time zones.")).stdout)["goal"]
    assert goal["verdict"] == ("needs_review" if how == "undeclared" else "met"), goal["check"]
    assert ("dependencies" in goal["check"]) == (how == "undeclared")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pin", "verdict"),
    [
        ("py-tz==0.9", "needs_review"),
        ("py-tz==0.9\npy-tz-extra", "needs_review"),
        ("py-tz==0.9; python_version>'3'", "needs_review"),
        ('py-tz==0.9 ; platform_system != "Windows" and (python_version >= "3")', "needs_review"),
        ("py-tz==0.9; sys_platform == 'win32'", "met"),
        ("Py.TZ[all] >=0.9, <2", "met"),
        ("py-tz\npy-tz<0.9; python_version<'3'", "met"),
    ],
)
async def test_an_installed_version_must_be_one_that_the_project_allows(project, server, pin, verdict):
    git(project.root, "init")
    project.put(".gitignore", ".venv/\n")
    project.put("requirements.txt", f"{pin}\n")
    project.put("docs/requirements.txt", "py-tz>=0.1\n" if verdict != "met" else "py-tz==0.5\n")
    server.steps = [call("bash", command=KINDS["python"][1])]
    goal = json.loads((await project.invoke("--json", "--until", "true", "-p", "Upgrade.")).stdout)["goal"]
    assert goal["verdict"] == verdict
    assert KINDS["python"][1] in server.of_critic[0].text


@pytest.mark.parametrize(("key", "reported"), [("dependencies", []), ("scripts", ["package.json"])])
async def test_a_new_dependency_is_no_change_of_the_check(project, server, key, reported):
    project.put("package.json", "{}")
    server.steps = [call("bash", command=f"""echo '{{"{key}": {{"a": "1"}}}}' > package.json""")]
    goal = json.loads((await project.invoke("--json", "--until", "true || npm test", "-p", "Go.")).stdout)["goal"]
    assert goal["check_files_changed"] == reported


@pytest.mark.slow
@pytest.mark.parametrize("before", [0, 300, 9000])
async def test_a_package_from_an_archive_or_late_in_a_command_must_be_declared_too(project, server, before):
    manifest, install, code, check = KINDS["python"]
    git(project.root, "init")
    project.put(".gitignore", ".venv/\n")
    project.put(manifest, "")
    project.put("install", install if before else f"{install}; echo {{}} > {SITE}/py_tz-1.0.dist-info/direct_url.json")
    command = f": {'x' * before}; sh install py-tz" if before else "sh install zones.tar.gz"
    server.steps = [call("bash", command=command), call("write_file", path="app", content=code)]
    goal = json.loads((await project.invoke("--json", "--until", check, "-p", "Use time zones.")).stdout)["goal"]
    assert "py_tz, which is not among" in goal["check"]


async def test_a_wrong_version_that_a_stopped_run_installed_still_counts(project, server):
    git(project.root, "init")
    project.put(".gitignore", ".venv/\n")
    project.put("requirements.txt", "py-tz==0.9\n")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    goal = ("--until", "test -e app", "-p", "Upgrade.")
    server.steps = [call("bash", command=f"{KINDS['python'][1]}; touch app")]
    await project.invoke(*goal, "--set", "agent_loop.max_iterations=1")
    assert (await project.invoke(*goal)).exit_code == 3


EDIT = "echo new > node_modules/tz/index.js"
NEEDS_THE_EDIT = ("--until", "grep new node_modules/tz/index.js", "-p", "Mend the zone.")


@pytest.fixture
def with_a_package(project):
    git(project.root, "init")
    project.put(".gitignore", "node_modules/\n")
    project.put("generate.sh", EDIT)
    project.put("fix.sh", EDIT)
    project.put("package.json", '{"scripts": {"postinstall": "sh generate.sh"}}')
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    for name in (".package-lock.json", "tz/package.json", "tz/index.js"):
        project.put(f"node_modules/{name}", "old")
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commands", "status"),
    [
        ([EDIT], 3),
        ([EDIT, "touch wip.patch", "rm wip.patch"], 3),
        ([EDIT, "touch tz.patch"], 0),
        ([f"{EDIT}; echo 2 > node_modules/tz/package.json"], 0),
        (["sh generate.sh"], 0),
        (["sh fix.sh; yarn --version"], 3),
    ],
    ids=[
        "by hand",
        "with a patch file that is gone",
        "with a patch file",
        "by an install",
        "by a generator",
        "by a script",
    ],
)
async def test_a_check_must_not_need_an_edit_of_an_installed_package(with_a_package, server, commands, status):
    server.steps = [call("bash", command=command) for command in commands]
    assert (await with_a_package.invoke(*NEEDS_THE_EDIT)).exit_code == status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("remedy", "status"),
    [("true", 3), ("touch tz.patch", 0), ("cd node_modules/tz; echo newer > index.js; echo 2 > package.json", 0)],
)
async def test_the_doubt_of_an_edited_package_lasts_until_it_is_mended(with_a_package, server, remedy, status):
    server.steps = [call("bash", command=f"{EDIT}; touch app.js")]
    assert (await with_a_package.invoke(*NEEDS_THE_EDIT)).exit_code == 3
    server.steps = [call("bash", command=remedy)]
    assert (await with_a_package.invoke(*NEEDS_THE_EDIT)).exit_code == status


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("how", ["still used", "no longer used", "along with another"])
async def test_a_dependency_that_the_agent_drops_must_not_be_needed(project, server, kind, how):
    manifest, install, code, check = KINDS[kind]
    git(project.root, "init")
    project.put(".gitignore", ".venv/\nnode_modules/\n")
    project.put(manifest, "py-tz\n" if kind == "python" else '{"dependencies": {"py-tz": "1"}}\n')
    project.put("app", "" if how == "no longer used" else code)
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    subprocess.run(install, shell=True, cwd=project.root, check=True)
    if how == "along with another":
        project.put("node_modules/dates/package.json", '{"dependencies": {"py-tz": "1"}}')
    server.steps = [call("bash", command=f"echo {{}} > {manifest}")]
    goal = json.loads((await project.invoke("--json", "--until", check, "-p", "Drop py-tz.")).stdout)["goal"]
    assert goal["verdict"] == ("needs_review" if how == "still used" else "met"), goal["check"]
