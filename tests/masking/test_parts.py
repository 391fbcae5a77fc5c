"""Whatever holds a random key in an .env file, and whatever a program does to it, no long part of the key shows."""

import base64
import difflib
import html
import inspect
import io
import json
import pprint
import random
import re
import reprlib
import string
import subprocess
import textwrap
import uuid
from pathlib import Path
from urllib.parse import quote

import jwt
import pytest
import rich.console
import rich.table
import yaml

from helpers import git
from pleat.masking.secrets import Secrets
from server import call

LETTERS_AND_DIGITS = string.ascii_letters + string.digits
KEYS = {
    "hex": lambda dice: dice.randbytes(dice.choice([16, 20, 32])).hex(),
    "uuid": lambda dice: str(uuid.UUID(bytes=dice.randbytes(16), version=4)),
    "base64": lambda dice: base64.b64encode(dice.randbytes(dice.choice([24, 32, 64]))).decode(),
    "urlsafe": lambda dice: base64.urlsafe_b64encode(dice.randbytes(32)).decode().rstrip("="),
    "base32": lambda dice: base64.b32encode(dice.randbytes(20)).decode(),
    "letters": lambda dice: "".join(dice.choices(string.ascii_letters, k=dice.randint(24, 40))),
    "mixed": lambda dice: "".join(dice.choices(LETTERS_AND_DIGITS, k=dice.randint(20, 48))),
    "signs": lambda dice: "".join(dice.choices(LETTERS_AND_DIGITS + "!@#%^&*()-_=+.,;", k=dice.randint(24, 50))),
}
HOLDERS = [
    ("API_TOKEN", "{}"),
    ("MAILER", "{}"),
    ("API_KEY_BACKEND", "{}"),
    ("SECRET_KEY", "django-insecure-{}"),
    ("PAYMENTS", "pay_live_{}"),
    ("BASIC_AUTH", "admin:{}"),
    ("DATABASE_URL", "postgres://app:{}@db.internal:5432/shop?sslmode=require"),
    ("ALERTS", "https://hooks.example/services/team/{}/send"),
    ("MAPS_URL", "https://maps.example/v3?format=json&k={}"),
    ("STORAGE", "Endpoint=https://shop.example/;Account=shop;Shared={};Retry=3"),
    ("CLIENTS", '{{"web": {{"id": "shop", "value": "{}"}}, "debug": false}}'),
    ("FLAGS", "--region eu --sign-with {} --verbose"),
]


def in_a_table(text):
    table = rich.table.Table("name", "value", "note")
    table.columns[1].overflow = "fold"
    table.add_row("first", text, "some words that take up several lines of their own")
    rich.console.Console(file=(shown := io.StringIO()), width=60).print(table)
    return shown.getvalue()


CHANGES = {
    "alone": str,
    "start": lambda text: f"using {text[:16]!r}",
    "end": lambda text: f"ends in {text[-16:]}",
    "middle": lambda text: f"****{text[3:-3]}****",
    "glued": lambda text: f"cache/item{text[2:-2]}lock",
    "lower": str.lower,
    "upper": str.upper,
    "stripped": lambda text: re.sub("[-_/+]", "", text),
    "groups": lambda text: " ".join(textwrap.wrap(text, 4, break_on_hyphens=False)),
    "list": lambda text: repr(list(text)),
    "lines": lambda text: pprint.pformat(list(text), width=20),
    "bytes": lambda text: pprint.pformat(text.encode(), width=30),
    "numbers": lambda text: str(list(text.encode())[1:]),
    "hex": lambda text: text.encode().hex(":")[6:],
    "base64": lambda text: base64.b64encode(f"me:{text}".encode()).decode()[:-4],
    "quoted": lambda text: quote(text, safe="")[:-2],
    "html": lambda text: html.escape(text)[:-2],
    "json": lambda text: json.dumps(text).replace("/", "\\/")[:-3],
    "yaml": lambda text: yaml.dump({"value": text}, width=20, default_style='"'),
    "shortened": lambda text: reprlib.repr(text * 2),
    "diff": lambda text: "\n".join(difflib.ndiff([text], [f"{text[:9]}?{text[10:]}"])),
    "table": in_a_table,
}


def squeeze(text):
    return re.sub(r"[^a-z0-9]", "", text.lower())


@pytest.mark.parametrize("kind", KEYS)
def test_no_long_part_of_a_key_shows(kind):
    dice = random.Random(kind)
    for name, holder in HOLDERS * 3:
        key = KEYS[kind](dice)
        secrets = Secrets()
        secrets.add_variables([(name, holder.format(key))], private=True)
        for how, change in CHANGES.items():
            for given in (key, holder.format(key)):
                shown = secrets.mask(change(given))
                left = squeeze(re.sub(r"\[redacted \w+\]", "qqq", shown))
                for piece in (key[at : at + 14] for at in range(len(key) - 13)):
                    forms = [piece.encode().hex(), "".join(map(str, piece.encode()))]
                    forms += [base64.b64encode(f"{'x' * n}{piece}".encode()).decode()[4:-4] for n in range(3)]
                    assert not any(form in left for form in map(squeeze, [piece, *forms]) if len(form) >= 12), (
                        f"{how} of {holder.format(key)}: {shown}"
                    )


ORDINARY_SETTINGS = [
    ("SECRET_KEY", "development-secret-key-for-local-use"),
    ("ADMIN_PASSWORD", "Password123!"),
    ("ROOT_PASSWORD", "MyDefaultPassword2024!"),
    ("LOG_FORMAT", "%(asctime)s %(levelname)s %(message)s"),
    ("SINCE", "2026-10-01T12:00:00Z"),
    ("MODEL", "meta-llama/Llama-3.1-8B-Instruct"),
]


def test_a_large_body_of_code_and_hashes_is_not_changed_by_any_of_these_secrets():
    dice = random.Random(0)
    secrets = Secrets()
    keyed = [(name, holder.format(make(dice))) for name, holder in HOLDERS for make in KEYS.values()]
    secrets.add_variables([*keyed, *ORDINARY_SETTINGS], private=True)
    library = Path(inspect.getfile(json)).parent.parent
    code = "".join(file.read_text() for name in ("logging", "http", "urllib") for file in (library / name).glob("*.py"))
    hashes = "\n".join(f"{dice.randbytes(32).hex()} {KEYS['base64'](dice)} {KEYS['uuid'](dice)}" for _ in range(2000))
    for text in (code, hashes, "if key.startswith(('django-insecure-', 'pay_live_')): connect('postgres://app')"):
        assert secrets.mask(text, said=True) == text


async def test_a_part_that_the_repository_has_for_its_own_reasons_is_shown(project):
    git(project.root, "init")
    project.put("app.py", code := "TENANT = 'a81kd93lmx02'")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "Start")
    project.put(".env", "API_TOKEN=a81kd93lmx02.Zb1nKk3eEd5sSe7cRr9t\n")
    shown = await project.run(call("bash", command="cat app.py"), call("bash", command="cut -d. -f2 .env | cut -c2-"))
    assert shown == [code, "[redacted API_TOKEN]"]


def test_a_certificate_is_shown_and_a_cut_line_of_its_private_key_is_not(tmp_path):
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=shop -keyout key -out cert"
    subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)
    key, certificate = (tmp_path / "key").read_text(), (tmp_path / "cert").read_text()
    secrets = Secrets()
    secrets.add_text(key, private=True)
    assert secrets.mask(certificate, said=True) == certificate
    assert secrets.mask(key.split("\n")[12][:30]) == "[redacted key]"


def test_a_password_of_joined_words_is_masked_where_it_is_shortened():
    secrets = Secrets()
    secrets.add_variables([("PASSWORD", "BlueElephantDancing42")], private=True)
    shown = secrets.mask("'BlueElephant...ancing42' and BlueElephantDan")
    assert shown == "'[redacted PASSWORD]...[redacted PASSWORD]' and [redacted PASSWORD]"


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("API_KEY", "sk-test-1234567890abcdef", "xs = [1, 2, 3, 4, 5, 6, 7, 8, 9]"),
        ("API_KEY", "0123456789abcdef0123456789abcdef", "digits = '0123456789abcdef'"),
        ("API_KEY", "00000000-0000-0000-0000-000000000000", str([0] * 20)),
        ("JAVA_OPTS", "-Xms512m -Xmx2048m -XX:+UseG1GC", "java -Xmx2048m -XX:+UseG1GC"),
        ("DB_PASSWORD", "my_application_password", "createdb my_application_db"),
        ("JWT_SECRET", "your-jwt-secret-key-here", "YOUR_JWT_SECRET_KEY_HERE = yourJwtSecretKeyHere"),
        ("TAGLINE", "the best place for fresh coffee beans", "fresh coffee beans"),
        ("PORT", "1", "id,password\n1,x\n\nfile,modified\na.py,2024-01-01T10:00"),
        ("PORT", "1", "run(\n    password,\n    http2=http2,\n)"),
        ("PORT", "1", '"Keys": [\n  {\n    "KeyId": "0d990263-018e-4e65-a703-eff731de951e"\n  }\n]'),
        ("PGPASS", "billing-db.internal.example:5432:shop:app:Mx3Nc7Bv1Za5", "no host billing-db.internal.example"),
        ("PORT", "1", 'auth = ["Google", "GitHub"]'),
        ("PORT", "1", 'auth = ["okta", "gitlab"]'),
        ("PORT", "1", "| user | password |\n|---|---|\n| text | varchar(255) |\n| none | argon2id |"),
    ],
)
def test_text_that_only_resembles_a_setting_is_shown(name, value, text):
    secrets = Secrets()
    secrets.add_variables([(name, value)], private=True)
    assert secrets.mask(text) == text


@pytest.mark.parametrize("name", ["AUTH_HEADER", "DB_PASSWORD_B64", "MAILER"])
@pytest.mark.parametrize("plain", ["{}", "svc:{}", '{{"user": "svc", "password": "{}"}}', "user: svc\npassword: {}\n"])
def test_what_a_value_holds_in_base64_is_masked_once_it_is_decoded(name, plain):
    secrets = Secrets()
    text = plain.format("Rk47nBq2xW9e")
    secrets.add_variables([(name, f"Basic {base64.b64encode(text.encode()).decode()}")], private=True)
    assert "nBq2" not in secrets.mask(f"{text} and Rk47nBq2xW9e")


@pytest.mark.parametrize("stored", [bytes.hex, lambda key: base64.b64encode(key).decode()])
def test_a_binary_key_is_masked_in_the_other_forms_of_its_bytes(stored):
    key = random.Random(0).randbytes(32)
    secrets = Secrets()
    secrets.add_variables([("SIGNING_KEY", stored(key))])
    for form in (key.hex(), key.hex(" "), base64.b64encode(key).decode(), repr(key)[2:-1], str(list(key))[1:-1]):
        assert secrets.mask(f"<{form}>") == "<[redacted SIGNING_KEY]>"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAIL_PASSWORD", "hkdw ypqe mvzr tcna"),
        ("MAIL_PASSWORD", "hedo-yupe-mazr-tona"),
        ("WALLET", "canyon velvet orbit maple signal harbor"),
    ],
)
@pytest.mark.parametrize("join", ["".join, "\n".join, repr, lambda words: json.dumps(words, indent=2)])
def test_a_passphrase_is_masked_when_its_words_are_joined_or_listed(name, value, join):
    secrets = Secrets()
    secrets.add_variables([(name, value)], private=True)
    words = re.split("[ -]", value)
    shown = secrets.mask(f"4 {join(words)}")
    assert not [word for word in words if word in shown]


@pytest.mark.parametrize("kind", ["RSA", "ED25519", "EC -pkeyopt ec_paramgen_curve:P-256"])
def test_a_private_key_is_masked_in_any_other_format(kind):
    def run(command, given=""):
        return subprocess.run(command, shell=True, input=given, text=True, capture_output=True, check=True).stdout

    key = run(f"openssl genpkey -algorithm {kind}")
    secrets = Secrets()
    secrets.add_text(key)
    for command in ("base64", "base64 | tr -d '\\n'"):
        assert secrets.mask(run(command, key)).strip() == "[redacted key]"
    algorithm = jwt.get_algorithm_by_name({"RSA": "RS256", "ED25519": "EdDSA"}.get(kind, "ES256"))
    fields = algorithm.to_jwk(algorithm.prepare_key(key), as_dict=True)
    assert secrets.mask(fields["d"]) == "[redacted key]"
    assert secrets.mask(public := fields.get("n") or fields["x"]) == public
    in_hex = base64.urlsafe_b64decode(fields["d"] + "==").hex().upper()
    assert in_hex[8:20] not in secrets.mask(run("openssl asn1parse", key))


def test_a_token_with_one_wrong_character_shows_no_long_part():
    token = "q7Zk2VwX9pLm4RtY8uNc3HsB"
    secrets = Secrets()
    secrets.add_variables([("API_TOKEN", token)])
    for place in range(len(token)):
        shown = secrets.mask(f"AssertionError: {token[:place]}0{token[place + 1 :]} is wrong")
        assert not [start for start in range(len(token) - 7) if token[start : start + 8] in shown], shown


def test_a_key_is_masked_whole_in_the_base64_of_addresses():
    dice = random.Random(0)
    for _ in range(300):
        key = dice.randbytes(32)
        secrets = Secrets()
        secrets.add_variables([("SIGNING_KEY", key.hex())])
        assert secrets.mask(base64.urlsafe_b64encode(key).decode().rstrip("=")) == "[redacted SIGNING_KEY]"


@pytest.mark.parametrize("store", [str, lambda key: base64.b64encode(key.encode()).decode()])
def test_a_private_key_in_a_variable_masks_no_word_of_its_heading(store):
    key = subprocess.check_output(["openssl", "genpkey", "-algorithm", "ed25519"], text=True)
    secrets = Secrets()
    secrets.add_variables([("JWT_PRIVATE_KEY", store(key))], private=True)
    code = "createPrivateKey(env.JWT_PRIVATE_KEY) // '-----BEGIN PRIVATE KEY-----' [redacted JWT_PRIVATE_KEY]"
    code += " '-----END PRIVATE KEY-----'"
    assert secrets.mask(code) == code
    assert key.split("\n")[1][24:] not in secrets.mask(key.split("\n")[1][:-1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD_BACKEND", "Sunshine2024x"),
        ("DB_PASSWORD_STORE", "swordfish7"),
        ("DB_PASSWORD_OLD", "correct.horse.battery.Staple9"),
        ("JWT_SECRET_STORE", "correct-horse-battery"),
        ("MAILER", "xKqPwmZt42"),
    ],
)
def test_a_secret_under_a_misleading_name_is_masked(name, value):
    secrets = Secrets()
    secrets.add_variables([(name, value)], private=True)
    assert secrets.mask(f"got {value}") == f"got [redacted {name}]"


PLACES = [
    "define( 'AUTH_SALT', '{}' );",
    "SECRET_KEY = '{}'",
    'signing_key: "{}"',
    '{{"apiKey": "{}"}}',
    "const encryptionKey = '{}';",
    "config.secret_key_base = '{}'",
    "api_keys = [\n    '{}',\n]",
    "JWT_SECRET_PREVIOUS = '{}'",
    "SECRET_KEY = config('SECRET_KEY', default='{}')",
    '<add key="ApiKey" value="{}"/>',
    "'secret_key_old' => '{}',",
    "const JWT_SECRET = process.env.JWT_SECRET || '{}';",
    "secret: process.env.SIGNER ?? '{}',",
    'SECRET_KEY = os.getenv("SECRET_KEY") or "{}"',
    "export SESSION_KEY='{}'",
]
ANY_SIGN = LETTERS_AND_DIGITS + "!@#$%^&*()-_ []{}<>~`+=,.;:/?|"


@pytest.mark.parametrize("place", PLACES)
def test_nearly_any_generated_key_is_masked_beside_a_telling_name(place):
    dice = random.Random(0)
    makers = [*KEYS.values(), lambda dice: "".join(dice.choices(ANY_SIGN, k=64))]
    keys = [make(dice) for make in makers for _ in range(100)]
    shown = [key for key in keys if key[-12:] in (masked := Secrets().mask(place.format(key))) or key[:12] in masked]
    assert len(shown) <= len(keys) // 100, shown


@pytest.mark.parametrize("password", ["k3x9/q7zp2m4w", "s3cr3t:2024", "hunter2/99x"])
def test_a_password_in_a_login_may_look_like_a_path(password):
    assert password not in Secrets().mask(f'get(url, auth=("admin", "{password}"))')


@pytest.mark.parametrize(
    "password",
    [
        "Qw3/e@Rt6yUi9",
        "Ab1/@Kd83mZq7Lp",
        "x@Pq7/w@Zl8kJh",
        "Qw3/e",
        "12/Kd83mZq7Lp",
        "Qw3/e@Rt6?yUi9Kd83m",
        "Qw3/e'Rt6yU",
    ],
)
def test_a_password_whose_signs_are_not_escaped_is_masked_in_a_declared_address(password):
    secrets = Secrets()
    secrets.add_variables(
        [("DB_URL", address := f"postgres://app:{password}@db.example/app?user=me@corp")], private=True
    )
    assert re.fullmatch(r"postgres://app:\[redacted \w+\]@db.example/app\?user=me@corp", secrets.mask(address))


def test_a_random_password_with_a_slash_is_masked_in_any_address():
    assert Secrets().mask("amqp://app:Kd83/mZq7Lp@mq.example") == "amqp://app:[redacted PASSWORD]@mq.example"
    for mark in "\"'":
        listing = "['amqp://app:{}@mq/x','a@example.com']".replace("'", mark)
        assert Secrets().mask(listing.format("Qw3/eRt6?y=Ui9Kd83m")) == listing.format("[redacted PASSWORD]")
    for text in ("http://localhost:5173/@vite/client", "ssh://git.example:acme/shop@v1", "http://a:${PORT}/b/@c"):
        assert Secrets().mask(text) == text
