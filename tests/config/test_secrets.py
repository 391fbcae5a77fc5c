import json

import pytest

from helpers import ROOT, git, slash
from pleat.config.secrets import Secrets
from server import call

TOKEN, PASSWORD = "t0ken-" + "q7Zp" * 8, "correct-horse-99"


async def test_a_secret_variable_is_masked_everywhere_and_commands_still_get_it(project, server, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    monkeypatch.setenv("DATABASE_URL", f"postgres://me:{PASSWORD}@db/shop")
    heard = []
    async with project.session() as session:
        session.journal.listeners.append(heard.append)
        await project.turn(
            session, call("bash", command="env; sleep .2"), call("bash", command="echo $GITHUB_TOKEN > out")
        )
        everything = server.last.text + session.path.read_text() + repr(heard) + (await slash(session, "/diff")).text
    assert "GITHUB_TOKEN=[redacted GITHUB_TOKEN]" in everything and "me:[redacted DATABASE_URL]@db" in everything
    assert TOKEN not in everything and PASSWORD not in everything
    assert (project.root / "out").read_text() == f"{TOKEN}\n"


async def test_an_env_files_values_are_masked_and_its_other_lines_can_be_edited(project, server):
    git(project.root, "init")
    project.put(".gitignore", ".env*\n")
    text = f'DEBUG=true\r\nexport DB_PASSWORD="{PASSWORD}"\r\nADMIN_PASS=postgres\r\nHOST=db.internal.example\r\n'
    file = project.put(".env", b"\xef\xbb\xbf" + text.encode())
    late = call("bash", command="grep -r STRIPE api; cut -d= -f2 api/deep/.env.local; echo postgres")
    late.before = lambda: project.put("api/deep/.env.local", f"STRIPE={TOKEN}")
    async with project.session() as session:
        await project.turn(
            session,
            call("read_file", path=".env"),
            call("edit_file", path=".env", old_text="DEBUG=true", new_text="DEBUG=false"),
            call("write_file", path=".env", content="DB_PASSWORD=[redacted DB_PASSWORD]"),
            call("bash", command="echo 'DB_PASSWORD=[redacted DB_PASSWORD]' > .env"),
            late,
            call("compact"),
        )
    read, _, written, echoed, found = server.requests[-2].results
    assert (
        read
        == 'DEBUG=true\nexport DB_PASSWORD="[redacted DB_PASSWORD]"\nADMIN_PASS=[redacted ADMIN_PASS]\nHOST=[redacted HOST]'
    )
    assert "Refused" in written and "Refused" in echoed and found.endswith("[redacted STRIPE]\npostgres")
    assert file.read_bytes() == b"\xef\xbb\xbf" + text.replace("true", "false").encode()
    assert not any(secret in session.path.read_text() for secret in (PASSWORD, TOKEN, "db.internal"))


async def test_odd_lines_and_places_of_env_files_and_odd_variables(project, server, monkeypatch):
    hidden = [
        "c0mmented-out-99",
        "overridden-by-next-1",
        "/aB3dE/9xYz1Qw2",
        "correcthorsebattery",
        "made-by-script-7",
        "pa$s-w0rd",
    ]
    git(project.root, "init")
    monkeypatch.setenv("SSHPASS", hidden[5])
    project.put(".env", "# OLD_SECRET={}\nA_KEY={}\nA_KEY=\nSMTP_PASS={}\nDB_PW={}\nREGION=us-east-1".format(*hidden))
    project.put("app/setup.sh", "mkdir api; echo B_TOKEN=made-by-script-$((3+4)) | tee api/.en''v")
    project.set(agent_loop={"cwd": "work/app"})
    results = await project.run(
        call("bash", command="cat ../.env; export -p | grep SSHPASS"), call("bash", command="sh setup.sh")
    )
    assert not any(value[-6:] in "".join(results) for value in hidden) and "REGION=us-east-1" in results[0]


async def test_a_call_runs_as_it_was_written(project, server):
    project.set(llm={"api_key": "sk-no-key-required"})
    await project.run(
        call("bash", command="echo 'KEY=sk-no-key-required' > b.env"),
        call("write_file", path="c", content="sk-no-key-required"),
    )
    assert [(project.root / name).read_text() for name in ("b.env", "c")] == [
        "KEY=sk-no-key-required\n",
        "sk-no-key-required",
    ]


async def test_the_user_can_name_exceptions_and_a_tracked_file_is_no_secret(project, monkeypatch):
    monkeypatch.setenv("PUBLIC_KEY", TOKEN)
    example = "AKIA" + "IOSFODNN7EXAMPLE"
    git(project.root, "init")
    git(project.root, "add", project.put(".env", "HOST=shop.example.com"))
    project.set(permissions={"unmasked": ["PUBLIC_KEY", example]})
    (result,) = await project.run(call("bash", command=f"echo $PUBLIC_KEY {example}; cat .env"))
    assert result == f"{TOKEN} {example}\nHOST=shop.example.com"


@pytest.mark.parametrize(
    "token",
    [
        "sk-ant-api03-" + "aB3d" * 20,
        "sk-proj-" + "aB3d" * 12,
        "ghp_" + "aB3d" * 9,
        "github_pat_" + "aB3d" * 20,
        "xoxb-" + "1234-" * 3 + "aB3d" * 6,
        "AKIA" + "AB3D" * 4,
        "AIza" + "aB3d-" * 7,
        "sk_live_" + "aB3d" * 6,
        "hf_" + "aB3d" * 9,
        ".".join(["eyJ" + "aB3d" * 4] * 2 + ["aB3d" * 8]),
    ],
)
def test_well_known_shapes_are_masked(token):
    assert Secrets().mask(f"x={token};") == "x=[redacted key];"
    assert token not in Secrets().mask_json(json.dumps({"text": f"line\n{token}"}))


def test_a_private_key_and_the_start_of_a_clipped_secret_are_masked():
    secrets = Secrets()
    secrets.add_variables({"A_TOKEN": TOKEN})
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + ("MIIE" * 16 + "\n") * 3 + "-----END RSA PRIVATE KEY-----"
    as_a_diff, numbered = key.replace("\n", "\n+"), "".join(f"{n}\t{line}\n" for n, line in enumerate(key.split("\n")))
    for text in (key, key[:170], as_a_diff, numbered, json.dumps(key)):
        assert "MIIE" * 3 not in secrets.mask(text)
    assert secrets.mask(f"is {TOKEN[:25]}…") == "is [redacted A_TOKEN]…"


def test_ordinary_code_and_hashes_are_not_masked():
    secrets = Secrets()
    secrets.add_variables(
        {"PWD": "/srv/shop", "SSH_AUTH_SOCK": "/run/a", "KEY_FILE": "a.pem", "MAX_TOKENS": "4096", "USE_AUTH": "true"}
    )
    code = "".join(file.read_text() for file in ROOT.glob("agent/**/*.py"))
    ordinary = f"{code} /srv/shop a.pem 4096 true {'9e6da62f' * 8} sk-learn-model-selection-split-2 task-{'aB3d' * 9}"
    assert secrets.mask(ordinary) == ordinary
