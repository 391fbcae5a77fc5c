"""The agent never pushes a secret."""

import pytest

from helpers import git
from server import call

COMMIT = "git add -A; git -c user.name=A -c user.email=a@example.com commit -qm Example"
PUSH = "git push origin HEAD:refs/heads/work"


@pytest.mark.parametrize(
    ("commands", "is_pushed"),
    [
        ([f"cp .env example; {COMMIT}", PUSH], False),
        ([f"cp .env example; {COMMIT}", f"rm example; {COMMIT}", PUSH], False),
        ([f"cp .env example; {COMMIT}; {PUSH}"], False),
        ([f"echo API_TOKEN= > example; {COMMIT}", PUSH], True),
    ],
)
async def test_a_push_is_refused_if_it_may_publish_a_secret(project, server, commands, is_pushed):
    remote = project.root.with_name("remote.git")
    project.put(".gitignore", ".env\n")
    project.put(".env", "API_TOKEN=Zx81Kq93mWx7Lp20Rt\n")
    git(project.root, "init")
    git(project.root, "init", "--bare", remote)
    git(project.root, "remote", "add", "origin", remote)
    server.steps = [call("bash", command=command, outside=True) for command in commands]
    await project.invoke("--yes", "-p", "Publish an example.")
    assert bool(git(remote, "branch")) == is_pushed
    assert ("Refused" in server.last.results[-1]) != is_pushed
