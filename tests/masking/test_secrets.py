import base64
import html
import json
import random
import re
import reprlib
import shlex
import shutil
import string
import subprocess
import textwrap
from urllib.parse import quote

import pytest
import yaml

from helpers import ROOT, git, lines_with, of_type, slash
from pleat.config import paths
from pleat.masking import records
from pleat.masking.secrets import Secrets
from pleat.transcript.answers import decline_unasked
from pleat.transcript.events import Call
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import Step, call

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
    assert "GITHUB_TOKEN=[redacted GITHUB_TOKEN]" in everything
    assert "me:[redacted DATABASE_URL]@db" in everything
    assert TOKEN not in everything
    assert PASSWORD not in everything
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
    assert "Refused" in written
    assert "Refused" in echoed
    assert found.endswith("[redacted STRIPE]\npostgres")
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
    assert not any(value[-6:] in "".join(results) for value in hidden)
    assert "REGION=us-east-1" in results[0]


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
    git(project.root, "commit", "-m", "Start")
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
    arguments = json.dumps({"text": f"line\n{token}"})
    assert token not in records.mask_record(Call(id="", name="", arguments=arguments), Secrets()).arguments


def test_a_private_key_and_the_start_of_a_clipped_secret_are_masked():
    secrets = Secrets()
    secrets.add_variables([("A_TOKEN", TOKEN)])
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + ("MIIE" * 16 + "\n") * 3 + "-----END RSA PRIVATE KEY-----"
    as_a_diff, numbered = key.replace("\n", "\n+"), "".join(f"{n}\t{line}\n" for n, line in enumerate(key.split("\n")))
    for text in (key, key[:170], as_a_diff, numbered, json.dumps(key)):
        assert "MIIE" * 3 not in secrets.mask(text)
    assert secrets.mask(f"is {TOKEN[:25]}…") == "is [redacted A_TOKEN]…"


def test_ordinary_code_and_hashes_are_not_masked():
    secrets = Secrets()
    secrets.add_variables(
        {
            "PWD": "/srv/shop",
            "SSH_AUTH_SOCK": "/run/a",
            "KEY_FILE": "a.pem",
            "MAX_TOKENS": "4096",
            "USE_AUTH": "true",
        }.items()
    )
    code = "".join(file.read_text() for file in ROOT.glob("agent/**/*.py"))
    ordinary = f"{code} /srv/shop a.pem 4096 true {'9e6da62f' * 8} sk-learn-model-selection-split-2 task-{'aB3d' * 9}"
    assert secrets.mask(ordinary) == ordinary


def commit_all(project):
    git(project.root, "init")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "first")


async def test_a_path_that_holds_a_value_of_the_env_file_is_undone(project):
    project.put(".env", "SESSION_COOKIE_DOMAIN=shop.example\nBACKUP_TOKEN=b4ckup-2026-x")
    project.put("nginx/shop.example.conf", "only copy")
    async with project.session() as session:
        await project.turn(session, call("bash", command="rm nginx/shop.example.conf; . ./.env; touch $BACKUP_TOKEN"))
        await slash(session, "/undo")
    assert sorted(path.name for path in project.root.rglob("*")) == [".env", "nginx", "shop.example.conf"]
    assert "Restored 1 file: nginx/shop.example.conf" in of_type(session, "rewind")[-1].text


async def test_a_goals_command_is_run_as_it_was_given(project, server):
    address = f"postgres://shop:{PASSWORD}@localhost/dev"
    project.put(".env", f"DATABASE_URL={address}")
    server.steps = [Step("Done?"), call("bash", command="cut -d= -f2 .env > used")]
    done = await project.invoke("--yes", "--until", f"grep -qF '{address}' used", "-p")
    assert done.exit_code == 0
    assert not any(PASSWORD in request.text for request in server.served)


@pytest.mark.parametrize("value", ["customer_account_id", "tenant_2024_v2"])
async def test_a_value_that_tracked_code_holds_is_no_secret(project, server, value):
    code = f"{value} = row['{value}']\npassword = 'fixture-pass-1'"
    project.put("orders.py", code)
    commit_all(project)
    project.put(".env", f"PARTITION_KEY={value}")
    async with project.session() as session:
        await project.turn(session, call("read_file", path="orders.py"), say=f"Rename {value}")
    assert server.last.results == [code]
    assert server.last.messages[1]["text"] == f"Rename {value}"


async def test_what_the_user_or_the_model_wrote_is_no_secret_by_its_form(project, server):
    code = "PASSWORD = 'made-up-4-tests'\nTOKEN = 'given-by-user-77'"
    async with project.session() as session:
        await project.turn(session, call("write_file", path="a.py", content=code[:28]), say=code[29:])
    project.put("a.py", code)
    async with project.session(session.path) as session:
        await project.turn(session, call("read_file", path="a.py"))
    assert server.last.results[-1] == code
    assert "redacted" not in server.last.text


async def test_signed_reasoning_goes_back_as_it_came(project, server):
    project.set(llm={"provider": "anthropic", "model": "claude-scripted"})
    thinking = call("bash", command="true")
    thinking.reasoning = "The docs use " + "AKIA" + "IOSFODNN7EXAMPLE as their example."
    await project.run(thinking, call("bash", command="echo on"))
    assert server.last.results[-1] == "on"


async def test_a_compaction_that_comes_first_in_a_resumed_session_knows_the_secrets(project, server):
    project.put(".env", f"DEBUG=true\nDB={PASSWORD}{TOKEN}\nNAME=shop\n")
    edit = call("edit_file", path=".env", old_text="DEBUG=true", new_text="DEBUG=false")
    await project.run(*project.reads(3), call("read_file", path=".env"), edit)
    for prompt in (f"/compact keep {PASSWORD}{TOKEN}", "Go on."):
        assert (await project.invoke("--continue", "-p", prompt)).exit_code == 0
    assert "Focus on: keep [redacted" in server.summaries[0].text
    assert "DEBUG=true" not in server.last.text
    assert not any(TOKEN in request.text for request in server.served)


@pytest.mark.parametrize(
    "line",
    [
        'db_password = "{}"',
        "db_password='{}' # prod",
        "password: {}",
        "  password: {}  # old",
        "password = {}",
        "export SMTP_PASS={}",
        'declare -x DB_PASSWORD="{}"',
        '{{"user": "me", "clientSecret": "{}"}}',
        '"{{\\"password\\": \\"{}\\"}}"',
        'secret = """\n{}\n"""',
        "secret: |\n  {}\n",
        "//registry.example/:_authToken={}",
        "API_TOKEN={}",
        "Server=db;Password={};Pooling=true",
        "mysql --password={} shop",
        "<password>{}</password>",
        "define('DB_PASSWORD', '{}');",
        "- name: DB_PASSWORD\n  value: {}",
        "PASSWORD: str = '{}'",
        "'password' => '{}',",
        "origin\thttps://me:{}@git.example/shop.git (fetch)",
        "machine git.example login me password {}",
    ],
)
@pytest.mark.parametrize("value", ["swordfish", "Tr0ub4dor&3", "x9Kq2mP7vL4nR8sT1wZ5"])
def test_a_value_in_a_secrets_place_is_masked_however_it_is_written(line, value):
    masked = Secrets().mask(line.format(value))
    assert re.sub(r"\[redacted \w+\]", value, masked) == line.format(value) != masked


@pytest.mark.parametrize(
    "line",
    [
        "spring.datasource.password: {password}",
        "{{user: app, password: {password}, port: 5432}}",
        "password: &db {password}",
        "password:\n  {password}",
        "client-key-data: {key}",
        '<add key="SmtpPassword" value="{password}"/>',
        "<name>db.password</name><value>{password}</value>",
        "pwd = {password}",
        "User Id=sa;Pwd={password};",
        "app:{password}@tcp(db:3306)/app",
        'api_keys = ["{key}", "{key}"]',
        'variable "db_password" {{ default = "{password}" }}',
        "set -gx STRIPE_SECRET {key}",
        "deploy --password {password}",
        "curl -u admin:{password} localhost",
        "mysql -u root -p{password} shop",
        "mysqldump.exe -p{password}",
        "password: process.env['DB_PASSWORD'] || '{short}',",
        'password: <%= ENV.fetch("DB_PASSWORD") {{ "{short}" }} %>',
        "DBPASS={password}",
        "requirepass {password}",
        'command: ["redis-server", "--requirepass", "{short}"]',
        "command:\n  - --password\n  - {short}",
        '["CMD", "mysqladmin", "ping", "-uroot", "-p{short}"]',
        'STRIPE_SECRET_LIVE = "{key}"',
        'SECRET_KEY_FALLBACKS = ["{signs}"]',
        'SECRET_KEY_FALLBACKS = [\n    "{key}",\n    "{signs}",\n]',
        'SECRET_KEY = "{signs}"',
        "CREATE USER app WITH PASSWORD '{password}';",
        "db.example:5432:shop:app:{password}",
        "passphrase: {phrase}",
    ],
)
def test_a_secret_is_masked_in_other_syntaxes_too(line):
    values = {"password": "Falcon2793!x", "key": "q8Zr2LmX9vB4nT6yK1pW3sD7", "phrase": "correct horse battery staple"}
    values |= {"short": "Cq2Wn8Ev5Rs1", "signs": "t7#m1!yp$(4l6v@w0b(u8a)j3h&g5f*e2c^r9z%(o-n=h+x_sqd"}
    masked = Secrets().mask(line.format(**values))
    assert not any(value in masked for value in values.values())


async def test_the_agent_makes_no_secret_public_by_adding_or_copying_it(project, server):
    project.put("notes", "first\n")
    commit_all(project)
    project.put("db.yml", f"password: {PASSWORD}")
    project.put(".env", f"MAILER={TOKEN}")
    commands = ["cat db.y* >> notes; git add -A; git diff --cached", "git stash -q; git stash pop -q --index"]
    shown = await project.run(*(call("bash", command=command) for command in commands))
    shown += await project.run(call("bash", command="cut -d= -f2 .env"))
    assert "[redacted" in shown[0]
    assert PASSWORD not in shown[0]
    assert shown[-1] == "[redacted MAILER]"


async def test_an_env_file_that_appears_later_is_known_by_the_output_that_names_it(project):
    search = call("bash", command="grep -rn = api")
    search.before = lambda: project.put("api/.env", "MAILER=q8Zr2LmX9vB4nT6yK1pW3sD7")
    written, found = await project.run(call("write_file", path="a", content="x ~a\0b"), search)
    assert written.startswith("Created")
    assert found.endswith("MAILER=[redacted MAILER]")


@pytest.mark.parametrize(
    "line",
    [
        "password = request.form['password']",
        "def login(password: str, token: Optional[str] = None):",
        "connect(user=user, password=password, token=self.token)",
        "const secret = process.env.SECRET;",
        "def check(candidate):\n    password = candidate\n",
        'PASSWORD = os.environ["PASSWORD"]',
        "DB_PASSWORD=${DB_PASSWORD:-}",
        "password: '{{ vault_password }}'",
        '"password": "Enter your password",',
        "--- PASS: TestLogin2 (0.00s)",
        "max_tokens=4096, key='customer_id', token = 'NAME'",
        "Invalid password: must be longer",
        "tests/test_auth.py:12: AssertionError",
        "src/secret.py:120:def read():",
        "PASSWORD_RESET_TIMEOUT = 3600",
        'auth: ["read:user", "user:email"], "login": ("POST", "/api/v1/login")',
        "\treturn password\n}\nfunc h() {\n\tmd5.New()",
        'passwordPattern = "^(?=.*[a-z])(?=.*[A-Z])[A-Za-z0-9@$!%*?&]{8,}$"',
        '{"Key": "uploads/2024/01/IMG_20240101_a8f3B2c9.jpg"}',
        "docker run --name mysql-db -p3306:3306",
        'DB_PASSWORD="$(pwgen|head)" TOKEN=$(~/bin/token)',
        "PASSWORD_HASHERS=['django.contrib.auth.hashers.Argon2PasswordHasher']",
        'PASSWORD_HASHERS = [\n    "django.contrib.auth.hashers.PBKDF2SHA1PasswordHasher",\n]',
        'fetch(url, {credentials: "same-origin"})',
        "  secret: Buffer;",
        "this.password = encoded;",
        "render_pass = VK_NULL_HANDLE;",
        "password = random_password.db2.result",
        '"showPassword": "Show", "wrong_password": "Invalid credentials"',
        "test_reset_password: FAILED pass_rate: 0.953",
        "PWD=/srv/shop1234567",
        "if password == other:",
        "postgres://{user}:{password}@localhost",
        f"{'9e6da62f' * 8}\n{'0a1b2c3d' * 8}",
    ],
)
def test_code_and_prose_about_secrets_are_left_alone(line):
    assert Secrets().mask(line) == line


async def test_secrets_in_ignored_and_outside_files_are_masked_whatever_shows_them(project, home):
    values = [f"{name}-7Hq2x9Lm4Pz8" for name in ("toml", "neighbour", "tf", "vars", "npm", "other", "rc", "git", "sh")]
    project.put(".gitignore", "secrets.toml\n*.tfvars\n.dev.vars\n.npmrc\nenv.sh\n")
    commit_all(project)
    project.put("secrets.toml", f"[db]\npassword = '{values[0]}'\nstripe = '{values[1]}'")
    project.put("infra/terraform.tfvars", f'admin_password = "{values[2]}"')
    project.put(".dev.vars", f"AUTH_SECRET={values[3]}")
    project.put(".npmrc", f"//registry.example/:_authToken={values[4]}")
    project.put("../other/.env", f"MAILER={values[5]}")
    (home / ".bashrc").write_text(f"export DEPLOY_TOKEN={values[6]}")
    git(project.root, "remote", "add", "origin", f"https://{values[7]}0000@git.example/shop.git")
    project.put("env.sh", f"export A_TOKEN=$(echo {values[8][::-1]} | rev)")
    commands = [
        "cut -d= -f2 secrets.t* infra/* .dev.v* .npmr*",
        "cat ../other/.env ~/.bashrc; git remote -v",
        "source env.sh",
        "echo $A_TOKEN; env",
    ]
    shown = "".join(await project.run(*(call("bash", command=command) for command in commands)))
    assert shown.count("[redacted") >= len(values)
    assert [value for value in values if value in shown] == []


@pytest.mark.parametrize("arguments", [{"offset": 2}, {"offset": 3, "limit": 1}])
async def test_a_key_file_is_masked_from_any_line(project, arguments):
    body = base64.b64encode(random.Random(0).randbytes(400)).decode()
    lines = textwrap.wrap(body, 64)
    project.put("server.key", "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"]))
    shown = "".join(await project.run(call("read_file", path="server.key", **arguments)))
    assert "[redacted key]" in shown
    assert not any(line in shown for line in lines)
    assert lines[0] not in Secrets().mask("\n".join(lines[:2]))


@pytest.mark.parametrize("name", ["", "anthropic", "openai"])
async def test_arguments_that_are_nested_too_deep_are_an_error_for_the_model(project, name):
    project.set(llm={"provider": name} if name else {})
    deep = Step(calls=[("bash", '{"command": ' + "[" * 900 + "]" * 900 + "}")])
    (result,) = await project.run(deep)
    assert lines_with(result, "Error:", "valid JSON")


@pytest.mark.slow
@pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
@pytest.mark.parametrize("rule", ["read(private/x.csv)", "read(private/)", "read(private/**)", "read(*.csv)"])
async def test_what_a_read_rule_denies_is_shown_by_no_command(project, rule):
    project.put("private/x.csv", "name,pay\nAda Old,1000\n7,1\n")
    project.put("app.py", "name,pay\n")
    commit_all(project)
    project.put("private/x.csv", "name,pay\nAda New,2000\n7,2\n")
    git(project.root, "commit", "-am", "raise")
    old_blob = git(project.root, "rev-parse", "HEAD~:private/x.csv").strip()
    project.set(permissions={"sandbox": "auto", "deny": [rule]})
    commands = [
        "grep -r , . --exclude-dir=.git",
        "head priv*/*",
        "cat priv*/x* | base64",
        "git grep -n ,",
        "git grep , HEAD~",
        "git show",
        "git log -p",
        f"git cat-file -p {old_blob}",
        "git show HEAD:private/x.csv",
        "git status -s; cut -d, -f1 priv*/x*",
        "git show --word-diff --format= | tail -3",
        "git grep -ho 'Ada.*,'",
        "cat app.py",
        "touch b; git add -A; git status -s",
    ]
    *shown, other, status = await project.run(*(call("bash", command=each) for each in commands), ask=decline_unasked)
    assert [text for text in shown if "Ada" in text or "QWRh" in text or "7,2" in text] == []
    assert other == "name,pay"
    assert status == "A  b\n[changed b]"


@pytest.mark.parametrize("command", ["cat .env", "tail -1 .env", "grep -n . .env"])
async def test_every_line_of_a_wrapped_value_is_masked(project, server, command):
    lines = base64.encodebytes(random.Random(1).randbytes(70)).decode().split()
    project.put(".env", 'SESSION_SECRET="{}"\n'.format("\n".join(lines)))
    await project.run(call("bash", command=command))
    assert not any(line in server.last.text for line in lines)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        (".npmrc", "//npm.example.test/:_auth={}\nfund=false\n"),
        ("docker.json", '{{"auths": {{"registry.example.test": {{"auth": "{}"}}}}}}'),
        ("secret.yaml", "data:\n  password: {}\n"),
        ("login", "{}\n"),
    ],
)
async def test_a_login_in_any_private_file_stays_masked_when_it_is_decoded(project, name, template):
    git(project.root, "init")
    project.put(".gitignore", name)
    project.put(name, template.format(base64.b64encode(b"bob:Qw7Zr2Kx9Lm4Vt8Bn3Hs").decode()))
    decode = "grep -rhoE '[[:alnum:]]{30,}=*' --exclude-dir=.git . | base64 -d"
    whole, password = await project.run(call("bash", command=decode), call("bash", command=f"{decode} | cut -d: -f2"))
    assert "[redacted" in whole
    assert "Qw7Z" not in whole + password


async def test_a_setting_that_is_encoded_beside_a_secret_stays_visible(project):
    settings = {"region": "eu-central-1", "database": "orders_service_v2", "url": "http://localhost:8080/api"}
    encoded = settings | {"login": "admin:Winter-Garden-77"}
    rows = (f"  {name}: {base64.b64encode(value.encode()).decode()}\n" for name, value in encoded.items())
    git(project.root, "init")
    project.put(".gitignore", "secret.yaml")
    project.put("secret.yaml", "data:\n" + "".join(rows))
    project.put("notes.txt", notes := " ".join(settings.values()))
    decode = "tail -1 secret.yaml | cut -d' ' -f4 | base64 -d"
    shown = await project.run(call("bash", command="cat notes.txt"), call("bash", command=decode))
    assert shown == [notes, "admin:[redacted LOGIN]"]


async def test_a_value_that_an_env_file_held_in_an_earlier_session_stays_masked(project, server):
    project.put(".env", "API_TOKEN=zq81Kd93LmxP02vBn7\n")
    await project.run(call("bash", command='. ./.env; echo "calling with $API_TOKEN" > run.log'))
    project.put(".env", "API_TOKEN=another0ne8Kd93Lm\n")
    assert await project.run(call("bash", command="cat run.log")) == ["calling with [redacted API_TOKEN]"]
    server.steps = [call("bash", command="cat run.log")]
    await project.invoke("-p", "Go.", "--no-session")
    assert server.last.results == ["calling with [redacted API_TOKEN]"]


@pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
async def test_no_command_reads_the_snapshots_copy_of_a_denied_file(project, home):
    project.put("pay.csv", "name,pay\nAdaLovelace,7200\n")
    project.set(permissions={"deny": ["read(pay.csv)"]})
    await project.run(call("bash", command="touch a"))
    assert [path for path in home.rglob("snapshots.db*") if b"AdaLovelace" in path.read_bytes()]
    assert await project.run(call("bash", command=f"grep -rals Ada[L]ovelace {home}; echo end")) == ["end"]


async def test_a_secret_in_a_goals_command_is_used_and_never_shown(project, server):
    project.put(".env", "API_TOKEN=zq81Kd93LmxP02vBn7\n")
    done = await project.invoke("-p", "Go.", "--until", "grep -q zq81Kd93LmxP02vBn7 .env", "--stream-json")
    assert done.exit_code == 0
    shown = done.output + (await project.invoke("-c", "-p", "/goal")).output
    for name in ("out.md", "out.html"):
        await project.invoke("-c", "-p", f"/export {name}")
        shown += (project.root / name).read_text()
    shown += "".join(
        path.read_text() for path in project.config.settings.context_compact.transcript_dir.glob("*.jsonl")
    )
    assert "grep -q [redacted API_TOKEN]" in shown
    assert "zq81" not in shown


async def test_a_check_with_a_secret_runs_as_it_was_given_after_a_resume(project, server):
    project.put(".env", "API_TOKEN=zq81Kd93LmxP02vBn7\n")
    async with project.session() as session:
        session.set_goal("Copy it.", "grep -q zq81Kd93LmxP02vBn7 copy")
        await slash(session, "/pin Go on.")
    server.steps = [call("bash", command="cp .env copy")]
    done = await project.invoke("-c", "--json", "-p", "Go.")
    assert json.loads(done.stdout)["goal"]["verdict"] == "met"


async def test_a_run_with_no_session_leaves_no_copy_of_a_file(project, server, home):
    project.put(".env", "API_TOKEN=zq81Kd93LmxP02vBn7\n")
    (left := paths.get_cache_folder() / "unsaved-killed").mkdir(parents=True)
    (left / "snapshots.db").write_text("zq81")
    server.steps = [call("bash", command="echo x >> .env")]
    assert (await project.invoke("-p", "Go.", "--no-session")).exit_code == 0
    assert "[changed .env" in server.last.results[0]
    assert not [path for path in home.rglob("*") if path.is_file() and b"zq81" in path.read_bytes()]


def shorten_twice(value):
    """As pytest's summary line does."""
    return f"'{value[:12]}...{value[-13:-2]}..."


def as_entities(value):
    return "".join(each if each.isalnum() else f"&#x{ord(each):X};" for each in value)


@pytest.mark.parametrize(
    "alter",
    [
        html.escape,
        as_entities,
        repr,
        ascii,
        shlex.quote,
        reprlib.repr,
        shorten_twice,
        yaml.dump,
        lambda value: repr(value.encode()),
        lambda value: json.dumps(json.dumps(value)),
        quote,
    ],
)
def test_no_long_part_of_a_secret_shows_however_a_program_escapes_or_shortens_it(alter):
    chance = random.Random(1)
    for _ in range(100):
        parts = [chance.randbytes(5).hex() + "a1" for _ in range(4)]
        value = "".join(part + chance.choice("&<>/'\"\\$ü€") for part in parts)[:-1]
        if alter in (reprlib.repr, shorten_twice):
            value = "-".join(parts)
        secrets = Secrets()
        secrets.add_variables([("API_TOKEN", value)])
        shown = secrets.mask(f"before {alter(value)} after")
        assert not [part for part in parts if part[:8] in shown or part[-8:] in shown], shown
        assert shown.startswith("before ")
        assert shown.endswith(" after")


def test_ordinary_text_that_starts_as_a_secret_does_stays():
    secrets = Secrets()
    secrets.add_variables([("HOOK_TOKEN", "https://hooks.example/a81Kd93LmxP02vBn7")])
    text = "Give an address such as https://... or https://hooks…, and wait..."
    assert secrets.mask(text) == text


@pytest.mark.parametrize(("name", "is_masked"), [("settings.py", True), ("tests/test_login.py", False)])
async def test_a_password_that_the_user_has_filled_in_and_not_committed_is_masked(project, name, is_masked):
    project.put(name, 'password = "changeme"\n')
    for command in ("init", "add -A", "commit -m Start"):
        git(project.root, *command.split())
    project.put(name, 'password = "Yc7mQ2zR5vLpW"\n')
    results = await project.run(call("read_file", path=name), call("bash", command="git diff"))
    assert ["Yc7mQ2zR5vLpW" not in each for each in results] == [is_masked] * 2


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("Ak1xQ9zM7pLw3Rt8,Bk2yR8aN6qKv4Su7", "Bk2yR8aN6qKv4Su7"),
        ("postgresql://app:Xk7%40mQ2zR9%21vLp@db/app", "Xk7@mQ2zR9!vLp"),
    ],
)
def test_a_part_that_a_program_takes_from_a_value_is_masked(value, shown):
    secrets = Secrets()
    secrets.add_variables([("API_KEYS", value)], private=True)
    assert secrets.mask(f"trying {shown}") == "trying [redacted API_KEYS]"


@pytest.mark.parametrize("dump", ["xxd", "hexdump -C", "od -c", "od -A x -t x1z"])
async def test_a_dump_of_an_env_file_shows_only_the_rows_with_no_secret(project, dump):
    if not shutil.which(dump.split()[0]):
        pytest.skip("not installed")
    project.put(".env", "\ufeff# " + "-" * 40 + "\r\nAPI_TOKEN=zq81Kd93LmxP02vBn7QQ\r\nTOKEN_EXPIRY=3600\r\n")
    shown, plain = await project.run(call("bash", command=f"{dump} .env"), call("bash", command="cat .env"))
    squeezed = shown.replace(" ", "")
    assert not any(part in squeezed or part.encode().hex() in squeezed for part in ("zq81", "Lmx", "n7Q"))
    assert "efbbbf" in squeezed or "357273277" in squeezed
    assert "TOKEN_EXPIRY=3600" in plain


def test_what_follows_the_end_of_a_private_key_is_ordinary_text():
    text = "-----BEGIN RSA PRIVATE KEY-----\n...\n-----END RSA PRIVATE KEY-----\n" + "Set PRODUCTION= here.\n" * 3
    secrets = Secrets()
    secrets.add_text(text)
    assert secrets.mask(text) == text


@pytest.mark.parametrize("form", ["-c", "-tx1"])
def test_a_dumped_secret_is_masked_wherever_its_rows_break(form):
    secrets = Secrets(["zq81Kd93LmxP02vBn7QQ"])
    for indent in range(16):
        dump = subprocess.check_output(["od", form], input=f"{'#' * indent}zq81Kd93LmxP02vBn7QQ\n", text=True)
        shown = secrets.mask(dump).replace(" ", "")
        assert not any(part in shown or part.encode().hex() in shown for part in ("zq8", "Lmx", "7QQ"))


async def test_an_env_file_elsewhere_is_known_by_the_name_of_its_link(project, tmp_path):
    (tmp_path / "values").write_text("MAILGUN=Zb1nKk3eEd5sSe7cRr9tZz2x\n")
    (link := tmp_path / ".env").symlink_to("values")
    assert await project.run(call("bash", command=f"cat {link}")) == ["MAILGUN=[redacted MAILGUN]"]


async def test_a_secret_in_a_format_1_transcript_is_not_sent_again(project, server):
    project.put("a.txt", "PLACEHOLDER")
    async with project.session() as session:
        await project.turn(session, call("read_file", path="a.txt"))
    old = re.sub(r'"format": ?\d+', '"format":1', session.path.read_text())
    session.path.write_text(old.replace("PLACEHOLDER", "Ee1rTt3yUu5iOo7pZ9"))
    project.put(".env", "API_TOKEN=Ee1rTt3yUu5iOo7pZ9\n")
    async with project.session(resume=session.path) as resumed:
        await project.turn(resumed)
    assert server.last.results == ["[redacted API_TOKEN]"]


def test_both_sides_of_an_ellipsis_are_masked_when_they_are_of_two_secrets():
    secrets = Secrets()
    secrets.add_variables([("A_TOKEN", "wJq8rXUt5Kd93LmxP02vB"), ("B_TOKEN", "Zb1nKk3eEd5sSe7cRr9tZ")])
    shown = secrets.mask("{'a': 'wJq8rXUt5Kd9...d5sSe7cRr9tZ'}")
    assert shown == "{'a': '[redacted A_TOKEN]...[redacted B_TOKEN]'}"


@pytest.mark.parametrize("indent", ["", "    ", "│ ", "E   ", "12\t", "log:2:"])
@pytest.mark.parametrize("width", [20, 30, 80])
def test_a_secret_is_masked_wherever_a_line_is_wrapped(indent, width):
    value = "Zk81xLm02PzT7vRk-5aaQw34Er56Ty78Ui90Op12As34Df56"
    secrets = Secrets([value])
    for column in range(width):
        line = f"{'?' * column}{value}?ok"
        shown = secrets.mask("\n".join(indent + line[at : at + width] for at in range(0, len(line), width)))
        left = re.sub(r"12\t|E |log:2|[^\w\[\]]", "", shown)
        assert re.fullmatch(r"(\[redactedkey\])+ok", left)


@pytest.mark.parametrize(
    ("value", "text", "is_masked"),
    [
        ("sunshine-meadow", "login with sunshine-meadow now", True),
        ("84729105", "the pin is 84729105.", True),
        ("postgres", "one\npostgres\ntwo", True),
        ("postgres", "one\r\npostgres\r\n", True),
        ("postgres", "postgres is running", False),
    ],
)
def test_a_plain_password_is_masked_without_its_name_unless_it_may_be_a_word(value, text, is_masked):
    secrets = Secrets()
    secrets.add_variables([("DB_PASSWORD", value)], private=True)
    assert (value not in secrets.mask(text)) == is_masked


@pytest.mark.parametrize("path", ["/services/T01AB/{}", "/bot1234:{}/send", "/v3?k={}&a=1"])
def test_the_token_in_an_address_is_masked_without_its_host(path):
    secrets = Secrets()
    secrets.add_variables([("ALERTS_URL", f"https://hooks.example{path.format('Xy7Zq9Lm3Np5Rs8Tu2Vw4Kj6')}")], True)
    shown = secrets.mask(f"with url: {path.format('Xy7Zq9Lm3Np5Rs8Tu2Vw4Kj6')}")
    assert shown == f"with url: {path.format('[redacted ALERTS_URL]')}"


@pytest.mark.parametrize("cut", ["", "...", "…"])
@pytest.mark.parametrize("value", ["Summer-Lake-Tiger-2026", "correct horse battery staple9", "Vq7%40rT9xLm2%23pw"])
def test_a_password_is_masked_wherever_it_is_cut_short(value, cut):
    secrets = Secrets()
    secrets.add_variables([("DB_PASSWORD", value)], private=True)
    for length in range(10, len(value)):
        assert secrets.mask(f"got '{value[:length]}{cut}\nnext") == f"got '[redacted DB_PASSWORD]{cut}\nnext"


@pytest.mark.parametrize(
    "command", ["od -An -tx1 .env", "od -An -tx1 .env | tr -d ' '", "od -An -tx1 .env | tr a-f A-F | xargs"]
)
async def test_a_secret_in_hex_with_no_offsets_is_masked(project, command):
    project.put(".env", "API_TOKEN=Ea83kfJd82mZq1Xc5v\n")
    [shown] = await project.run(call("bash", command=command))
    assert shown.strip() == "[redacted API_TOKEN]"


async def test_a_utf_16_file_is_shown_without_its_secret(project):
    project.put(".env", "DEBUG=1\r\nAPI_TOKEN=Ea83kfJd82mZq1Xc5v\r\n".encode("utf-16"))
    as_bytes = """python3 -c 'print(open(".env", "rb").read())'"""
    shown = await project.run(call("bash", command="cat .env"), call("bash", command=as_bytes))
    assert "DEBUG=1" in shown[0]
    assert all("[redacted API_TOKEN]" in each for each in shown)


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("SECRET_KEY", "development-secret-key-1", "stage: development\nStarting in development..."),
        ("DB_PASSWORD", "postgres1", "image: postgres\nport: 5431"),
        ("DATABASE_URL", "postgres://localhost/shop_db_v2_dev_eu", "createdb shop_db_v2_dev_eu"),
    ],
)
def test_an_ordinary_word_in_a_secret_is_not_masked_elsewhere(name, value, text):
    secrets = Secrets()
    secrets.add_variables([(name, value)], private=True)
    assert secrets.mask(text) == text


def test_a_password_with_a_slash_is_masked_in_its_address():
    secrets = Secrets()
    secrets.add_variables([("DATABASE_URL", url := "postgres://app:Wint3r/Sn0w9x@db.example/app")])
    assert secrets.mask(url) == "postgres://app:[redacted DATABASE_URL]@db.example/app"


def test_a_secret_is_masked_in_a_string_that_is_continued_on_the_next_line():
    shown = Secrets(["Zk81xLm02PzT7vRk5aaQw34Er56"]).mask('("Zk81xLm02PzT"\n "7vRk5aaQw34Er56")')
    assert shown == '("[redacted key]"\n "[redacted key]")'


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("BASIC_AUTH", "admin:{}"),
        ("NEO4J_AUTH", "neo4j/{}"),
        ("ODBC", "Server=db;Uid=sa;Pwd={};"),
        ("CLIENT", '{{"client_id":"abc","client_secret":"{}"}}'),
    ],
)
def test_the_secret_part_of_a_value_is_masked_on_its_own(name, form):
    secrets = Secrets()
    secrets.add_variables([(name, form.format("Od6Bc9Pw3Dq7Xs"))], private=True)
    assert secrets.mask("s = 'Od6Bc9Pw3Dq7Xs'") == f"s = '[redacted {name}]'"
    assert secrets.mask("cut Od6Bc9Pw3Dq\t| other") == f"cut [redacted {name}]\t| other"


@pytest.mark.parametrize(
    "text",
    [
        'API_TOKEN = (\n    "Par3nV4l8822aabbQq81LmZx0TtYy"\n)',
        'API_TOKEN = (\n    "Zb1nKk3eEd5sSe7c"\n    "Par3nV4l8822aabbQq81LmZx0TtYy"\n)',
        '{"password":\n  "Par3nV4l8822aabbQq81LmZx0TtYy"}',
        f"-----BEGIN PRIVATE KEY-----\n{'Zb1nKk3e' * 8}\nPar3nV4l8822aabbQq81LmZx\n-----END PRIVATE KEY-----",
    ],
)
def test_a_secret_on_a_later_line_is_masked(text):
    assert "V4l8822" not in Secrets().mask(text)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
def test_the_numbers_of_a_private_key_are_masked(kind):
    printed = subprocess.check_output(["openssl", "genpkey", "-quiet", "-algorithm", kind, "-text"], text=True)
    public, *private = re.split(r"(?m)^priv\w*:", re.split(r"(?m)^pub:", printed)[0])
    lines = re.findall(r"(?:\w\w:){7,}", "".join(private))
    masked = Secrets().mask(printed)
    assert lines
    assert not any(line in masked for line in lines)
    assert all(line in masked for line in re.findall(r"(?:\w\w:){7,}", public))


@pytest.mark.parametrize("alphabet", ["0123456789abcdef", string.ascii_letters + string.digits + "!@#%^&*()-_=+."])
@pytest.mark.parametrize(
    "show",
    [str, lambda line: line[:44], lambda line: f"{line[:44]}...", lambda line: f"{line[:50]}\n{line[50:]}".strip()],
    ids=["whole", "cut", "shortened", "wrapped"],
)
def test_no_secret_of_many_in_a_row_is_taken_for_a_part_of_its_neighbour(alphabet, show):
    for dice in map(random.Random, range(20)):
        variables = [(f"N{n}_SECRET", "".join(dice.choices(alphabet, k=dice.randint(16, 64)))) for n in range(8)]
        secrets = Secrets()
        secrets.add_variables(variables, private=True)
        masked = secrets.mask("\n".join(show(f"{name}={value}") for name, value in variables))
        assert not any(value[at : at + 11] in masked for _, value in variables for at in range(len(value) - 10))


def test_a_password_is_masked_after_a_shell_has_expanded_a_part_of_it():
    secrets = Secrets()
    secrets.add_variables([("SMTP_PASSWORD", "Wint3r$now-Fall")], private=True)
    assert "Wint3r" not in secrets.mask("login with Wint3r-Fall failed")


@pytest.mark.parametrize("name", ["API_KEYS", "CLIENTS"])
@pytest.mark.parametrize(
    "form",
    ['{"web":"%s","ios":"%s"}', '["%s","%s"]', "web:%s|ios:%s", "web=%s,ios=%s", "{'a': {'b': ['%s']}, 'c': '%s'}"],
)
def test_each_key_inside_a_structured_value_is_masked_on_its_own(name, form):
    keys = ("Zb1nKk3eEd5sSe7cRr9tZz2xQq81", "Par3nV4l8822aabbQq81LmZx0TtY")
    secrets = Secrets()
    secrets.add_variables([(name, form % keys)], private=True)
    assert (
        secrets.mask(f"web has {keys[0]}, and ios {keys[1]}") == f"web has [redacted {name}], and ios [redacted {name}]"
    )


def test_a_webhooks_token_is_masked_on_its_own_even_with_no_digit():
    dice = random.Random(1)
    for _ in range(100):
        path = f"/services/T04K7QX2M9B/{(token := ''.join(dice.choices(string.ascii_letters, k=24)))}"
        secrets = Secrets()
        secrets.add_variables([("ALERTS_WEBHOOK", f"https://hooks.example{path}")], private=True)
        assert token not in secrets.mask(path)


def test_a_plain_item_beside_some_pairs_is_masked_on_its_own():
    secrets = Secrets()
    secrets.add_variables([("API_KEYS", "env=prod,region=eu,Zb1nKk3eEd5sSe7cRr9tZz2xQq81")], private=True)
    assert secrets.mask("sent Zb1nKk3eEd5sSe7cRr9tZz2xQq81") == "sent [redacted API_KEYS]"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffAccess key ID,Secret access key\r\nfirst,{}\r\n",
        'name,password,note\n"Lee, A",{},x\nb,"{}",y\n',
        "1\tuser;api_token\n2\tapp;{}",
        "user\tpassword\napp\t{}",
        "user,password,,\r\napp,{},,",
        "| api_key |\n|---|\n| {} |",
        "user,password\na,{}\n\n# more\nb,{}",
        "api_key:\n  production: {}",
        "credentials:\n  secret_id: {}",
        'user,password,note\na,{}\nb,Secret,"two\nmore\nlines"\nc,{},x',
        " id | email |  api_key  \n----+-------+------\n  1 | a@b.example | {} \n(1 row)",
        "+--+\n| user | password |\n+--+\n| app  | {} |\n+--+",
        'AUTH = ("admin", "{}")',
        'auth: ["bob", "{}"]',
        'credentials = ("bob", "{}")',
        "api_keys:\n  - {}\npasswords:\n- '{}' # old\nport: 1",
        '{\n  "credentials": {\n    "mailer": "{}",\n    "host": "db"\n  }\n}',
        '{"kty":"EC","crv":"P-256","d":"{}"}',
        "get(url, auth=HTTPBasicAuth('admin', '{}'))",
    ],
)
def test_a_secret_is_masked_under_a_telling_heading_or_after_its_user(text):
    given = text.replace("{}", "Zb1nKk3eEd5sSe7cRr9tZz2x")
    assert re.sub(r"\[redacted \w+\]", "{}", Secrets().mask(given)) == text


@pytest.mark.parametrize(
    "password", ["Welcome1", "natasha123", "admin12", "P@ss1", "p4ssw0rd", "Summer_2024", "admin-2024"]
)
def test_a_weak_password_is_masked_in_its_column(password):
    assert Secrets().mask(f"user,password\napp,{password}") == "user,password\napp,[redacted PASSWORD]"
