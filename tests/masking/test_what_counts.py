"""A lone token in an untracked file is a secret, in any encoding. What was committed is not."""

import base64
import random
import re
import string
import subprocess
from urllib.parse import quote

import pytest

from helpers import git, of_type
from pleat.masking.secrets import Secrets
from pleat.masking.values import is_a_random_token
from server import call

TOKEN = "8f3a9c1e5b7d2046af91c3e57b0d8264"


def bash(command):
    return call("bash", command=command)


def commit(project, **texts):
    git(project.root, "init")
    for name, text in texts.items():
        project.put(name, text)
    git(project.root, "add", "-A")
    git(project.root, "commit", "--allow-empty", "-m", "Start")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["config/master.key", "secrets/db_password", "api_key.txt"])
@pytest.mark.parametrize("token", [TOKEN, "q7#Lm!2vX9$pR4@zT8&w"])
@pytest.mark.parametrize("is_saved_later", [False, True])
async def test_a_file_of_one_token_is_masked_however_it_is_reached(project, server, name, token, is_saved_later):
    commit(project, **{".gitignore": "secrets/\n*.key\n"})
    search = bash("grep -r --exclude-dir=.git . .")
    search.before = lambda: is_saved_later and project.put(name, token + "\r\n")
    if not is_saved_later:
        project.put(name, token + "\n")
    await project.run(search, call("read_file", path=name))
    assert token not in server.last.text
    assert all("[redacted" in result for result in server.last.results)


@pytest.mark.parametrize(
    "alphabet", [string.ascii_lowercase, string.ascii_letters + string.digits + "+/", "0123456789abcdef"]
)
def test_nearly_any_generated_token_looks_random(alphabet):
    chance = random.Random(0)
    assert sum(is_a_random_token("".join(chance.choices(alphabet, k=24))) for _ in range(1000)) >= 990


async def test_a_renamed_key_is_still_masked_after_a_resume(project, server):
    project.put("master.key", TOKEN)
    await project.run(bash("mv master.key other.key"))
    server.steps = [call("read_file", path="other.key")]
    await project.invoke("--continue", "-p", "Go on.")
    assert server.last.results[-1] == "[redacted OTHER_KEY]"


async def test_a_token_that_was_committed_or_that_the_session_wrote_is_shown(project, server):
    commit(project, checksum=TOKEN)
    project.put("REVISION", head := git(project.root, "rev-parse", "HEAD"))
    project.put("branch", "feature/checkout-redesign\n")
    await project.run(bash("echo a | md5sum | cut -c-32 > made"), bash("cat made checksum REVISION branch"))
    assert server.last.results[1] == f"60b725f10c9c85c70d97880dfe8191b3\n{TOKEN}{head}feature/checkout-redesign"


@pytest.mark.parametrize("seed", range(20))
def test_a_declared_secret_is_masked_in_base64_at_any_offset_and_in_an_address(seed):
    chance = random.Random(seed)
    value = "".join(chance.choices(string.ascii_letters + "0123456789@/+&", k=chance.randint(10, 90))) + "7"
    secrets = Secrets()
    secrets.add_variables([("DB_PASSWORD", value)], private=True)
    plain = f"{'x' * chance.randint(0, 70)}{value}{'y' * chance.randint(0, 5)}".encode()
    wrapped = subprocess.run(["base64"], input=plain, capture_output=True).stdout.decode().strip()
    for form in (base64.b64encode(plain).decode(), base64.urlsafe_b64encode(plain).decode(), wrapped, quote(value, "")):
        assert secrets.mask(f"data: {form}\nkind: Secret") == "data: [redacted DB_PASSWORD]\nkind: Secret"


COMMITTED = {
    "a query": 'UPDATE_PASSWORD = """\n  UPDATE users\n  SET hash = $1\n  WHERE id = $2\n"""',
    "many passwords": "\n".join(f'login(user="u", password="Horse-{n}-battery!")' for n in range(150)),
    "a documented key": 'key = "AKIAIOSFODNN7EXAMPLE"',
    "a web token": 'fixture = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxMjM0In0.SflKxwRJSMeKKF2QT4fwpMeJf36POk6yJV"',
    "a longer word": "model = accounts.Users",
}


@pytest.mark.parametrize("text", COMMITTED.values(), ids=COMMITTED)
async def test_committed_text_is_unchanged(project, text):
    commit(project, **{"code.py": text + "\n"})
    project.put(".env", "AUTH_USER_MODEL=accounts.User\n")
    plain, numbered = await project.run(
        call("read_file", path="code.py"), call("read_file", path="code.py", numbered=True)
    )
    assert plain == text
    assert "redacted" not in numbered


async def test_the_comparison_with_the_starting_tree_holds_no_part_of_a_key(project):
    key = (
        "echo '-----BEGIN PRIVATE KEY-----'; head -c 2400 /dev/urandom | base64 -w64; echo '-----END PRIVATE KEY-----'"
    )
    commit(project, **{"check.sh": f"{key}; echo FAILED; exit 1\n"})
    async with project.session() as session:
        await project.turn(session, bash("touch a"), bash("sh check.sh"))
        await session.wait_for_evidence()
        lines = [line for run in of_type(session, "check_run") for line in (run.output + run.difference).split("\n")]
    assert max(map(len, lines)) < 60


@pytest.mark.parametrize(
    ("password", "is_masked"), [("hunter2", True), ("bluewhale", True), ("Xk3!pq", True), ("postgres", False)]
)
async def test_a_short_password_is_masked_in_a_sentence_unless_it_is_a_common_word(project, password, is_masked):
    project.put(".env", f"DB_PASSWORD={password}\n")
    (shown,) = await project.run(call("bash", command='. ./.env; echo "login with $DB_PASSWORD failed"'))
    assert shown == f"login with {'[redacted DB_PASSWORD]' if is_masked else password} failed"


async def test_an_ignored_file_of_variables_is_an_env_file_whatever_its_name(project):
    git(project.root, "init")
    project.put(".gitignore", "*.vars\n")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    commit = git(project.root, "rev-parse", "HEAD").strip()
    project.put(".dev.vars", f"# Local\r\nMAPS=q8Lm2Xv7Tz4Rk9Wb\r\n\r\nADMIN_PIN=482193\r\nPORT=8787\r\nBUILT={commit}")
    (shown,) = await project.run(call("bash", command="cut -s -d= -f2 .dev.vars"))
    assert shown.split() == ["[redacted", "MAPS]", "[redacted", "ADMIN_PIN]", "8787", commit]


@pytest.mark.parametrize("text", ['API_TOKEN = "%s";', "# password: %s\nA=1"])
async def test_a_file_that_only_looks_like_variables_gives_up_its_secret_too(project, text):
    git(project.root, "init")
    project.put(".gitignore", "local.cfg\n")
    project.put("local.cfg", text % "Zq81Kd93LmxP02vBn7")
    project.put("app.log", "sent Zq81Kd93LmxP02vBn7 twice")
    assert "Zq81" not in (await project.run(call("bash", command="cat app.log")))[0]


async def test_a_password_that_is_also_a_committed_word_is_masked_where_it_is_a_password(project):
    git(project.root, "init")
    project.put(".gitignore", ".env\n")
    committed = "Bucket: acme2024-prod\nTEST_PASSWORD=changeme\nTEST_URL=mysql://root:changeme@db"
    project.put("README.md", committed)
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    project.put(".env", "SMTP_PASSWORD=acme2024\nURL=postgres://app:acme2024@db/app\nTEST_PASSWORD=changeme\n")
    private, public = await project.run(call("bash", command="cat .env"), call("bash", command="cat README.md"))
    assert "acme2024" not in private
    assert public == committed


async def test_a_dump_that_is_cut_short_shows_no_start_of_a_secret(project):
    project.put(".env", "DB_PASSWORD=Zq81Kd93LmxP02vBn7Zq81Kd93\n")
    (shown,) = await project.run(call("bash", command="od -c .env | head -2"))
    assert "K   d" not in shown


@pytest.mark.parametrize("sign", ["&", "|", ";", " ", "$$", "$none."])
async def test_a_shell_that_breaks_a_secret_apart_shows_no_long_piece(project, sign):
    project.put(".env", f"DB_PASSWORD=x{sign}Pn47GhTs29KcVb6Qe1Ru\n")
    (shown,) = await project.run(call("bash", command='. ./.env; wait; echo "got $DB_PASSWORD"'))
    assert "got" in shown
    assert "Ts29Kc" not in shown


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "# The old one, until Friday: %s.\nPORT=1"),
        (".env", "PORT=1 # was %s"),
        (".env", "MAILER: %s"),
        (".env", "%s"),
        ("secrets.yaml", "mailer: %s"),
        ("secrets.py", "connect('db', 6379, '%s')"),
    ],
)
async def test_a_random_word_in_a_file_for_secrets_needs_no_telling_name(project, name, text):
    commit(project, **{".gitignore": name})
    project.put(name, text % "Zq81Kd93LmxP02vBn7")
    (shown,) = await project.run(call("bash", command=f"cat {name}"))
    assert re.sub(r"\[redacted \w+\]", "%s", shown) == text


async def test_the_short_end_of_a_password_that_a_shell_takes_for_a_command_is_masked(project):
    project.put(".env", "ADMIN_PASSWORD=Zt7&Kq93mWx\n")
    (shown,) = await project.run(call("bash", command=". ./.env; wait"))
    assert "[redacted ADMIN_PASSWORD]: command not found" in shown


async def test_a_choice_under_a_telling_name_is_shown_only_if_the_project_has_it(project, server):
    commit(project, notes="We hash with argon2id.\n")
    project.put(".env", "PASSWORD_HASHER=argon2id\nDB_PASSWORD_BACKEND=swordfish\n")
    await project.run(bash("cat notes; . ./.env; echo $DB_PASSWORD_BACKEND"))
    assert server.last.results[0] == "We hash with argon2id.\n[redacted DB_PASSWORD_BACKEND]"


@pytest.mark.parametrize(
    "line",
    [
        "echo NEW_SECRET={} >> .env",
        "export DB_PASSWORD={}",
        ": postgres://app:{}@db",
        "echo {} > .token",
        "echo HOOK={} > .env",
    ],
)
async def test_a_secret_in_the_users_own_command_is_neither_saved_nor_sent(project, server, line):
    async with project.session() as session:
        await session.submit(f"!{line.format(secret := 'Pp7Lk2Mn9Bv4Cx1Zq')}")
        await project.turn(session)
    assert "[redacted" in server.last.text
    assert secret not in server.last.text + session.journal.path.read_text()
