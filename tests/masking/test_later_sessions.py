"""A secret stays secret once the variable or the file that declared it has gone."""

import pytest

from helpers import git
from server import call

TOKEN = "Zb1nKk3e-Ed5sSe7c/Rr9tZz2x"


def bash(command):
    return call("bash", command=command)


def read_all(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("line", ["sent %s", '{"a": "x\\\\n%s"}', "https://shop.example/hook/%s?x=1"])
async def test_a_variables_secret_is_masked_in_a_session_that_lacks_it(project, server, monkeypatch, line):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    await project.run(bash(f"printf '{line}' $SHOP_TOKEN > app.log"))
    monkeypatch.delenv("SHOP_TOKEN")
    (shown,) = await project.run(bash("cat *.log"))
    (encoded,) = await project.run(bash("base64 app.log"))
    assert "[redacted SHOP_TOKEN]" in shown
    assert "[redacted SHOP_TOKEN]" in encoded
    assert TOKEN not in server.last.text


async def test_a_variables_value_is_never_stored(project, monkeypatch, home):
    monkeypatch.setenv("SHOP_TOKEN", TOKEN)
    await project.run(bash("echo $SHOP_TOKEN"))
    assert b"SHOP_TOKEN" in read_all(home)
    assert TOKEN.encode() not in read_all(home) + read_all(project.root)


@pytest.mark.parametrize("is_unmasked", [False, True])
async def test_a_secret_that_was_committed_by_mistake_stays_masked(project, is_unmasked):
    git(project.root, "init")
    project.put(".gitignore", ".env\n")
    project.put(".env", f"SHOP_TOKEN={TOKEN}\n")
    await project.run(bash("cut -d= -f2 .env | sed 's/^/use /' > notes.txt"))
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Notes")
    project.set(permissions={"unmasked": ["SHOP_TOKEN"] * is_unmasked})
    (shown,) = await project.run(bash("git show"))
    assert (TOKEN in shown) == is_unmasked


async def test_test_data_that_the_model_made_up_is_public_once_it_is_committed(project):
    git(project.root, "init")
    project.put(".gitignore", ".env\n")
    await project.run(bash(f"echo SHOP_TOKEN={TOKEN} | tee .env > .env.example"))
    await project.run()
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Example")
    assert await project.run(bash("cat .env.example")) == [f"SHOP_TOKEN={TOKEN}"]


async def test_a_key_that_the_user_has_pasted_is_not_taken_for_made_up(project):
    git(project.root, "init")
    project.put(".gitignore", ".env\n")
    async with project.session() as session:
        await project.turn(session, bash(f"echo SHOP_TOKEN={TOKEN} | tee .env > conf"), say=f"My key is {TOKEN}")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Conf")
    assert TOKEN not in (await project.run(bash("cat conf")))[0]
