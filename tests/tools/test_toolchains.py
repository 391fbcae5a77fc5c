"""Real toolchains add a dependency, build and test in the sandbox. `.ci/toolchains` installs them and runs this."""

import hashlib
import io
import json
import os
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from helpers import git
from pleat.transcript.answers import decline_unasked
from server import call

pytestmark = pytest.mark.live
RUSTUP = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
DEBIANS_JARS = Path("/usr/share/maven-repo")
PYTHON_TEST = "import unittest, greet\nclass T(unittest.TestCase):\n    def test(self): print(greet.WORD)\n"
NODE_TEST = 'require("node:test")("it", () => console.log(require("greet")))'
JAVA_TEST = 'public class ATest { @org.junit.Test public void it() { System.out.println("hel" + "lo!"); } }'


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def python(registry, home):
    info, name = "greet-1.0.dist-info", "greet-1.0-py3-none-any.whl"
    wheel = zipped(
        {
            "greet.py": 'WORD = "hello!"',
            f"{info}/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/RECORD": f"greet.py,,\n{info}/METADATA,,\n{info}/WHEEL,,\n{info}/RECORD,,\n",
        }
    )
    link = f'<a href="{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>'
    put(registry.folder, {"simple/greet/index.html": link, f"simple/greet/{name}": wheel})
    put(
        home, {".config/pip/pip.conf": f"[global]\nindex-url = {registry.url}/simple\ndisable-pip-version-check = true"}
    )
    put(home, {".config/uv/uv.toml": f'[[index]]\nurl = "{registry.url}/simple"\ndefault = true'})
    project = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = []\n'
    return {"pyproject.toml": project, "test_a.py": PYTHON_TEST, "src/shop/__init__.py": ""}


def pip(registry, home):
    command = (
        f"{sys.executable} -m venv .venv && . .venv/bin/activate && pip install greet && python -m compileall -q src"
    )
    return python(registry, home), f"{command} && python -m unittest"


def uv(registry, home):
    files = python(registry, home)
    files["pyproject.toml"] += '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    return (
        files,
        f"uv add --python {sys.executable} --no-install-project greet && uv build && uv run --no-sync python -m unittest",
    )


def poetry(registry, home):
    files = python(registry, home)
    files["pyproject.toml"] += f'[[tool.poetry.source]]\nname = "ours"\nurl = "{registry.url}/simple/"\n'
    return files, "poetry add greet && poetry build -f wheel", "poetry run python -m unittest"


def node(registry, home):
    about = {"name": "greet", "version": "1.0.0"}
    package = tarred({"package/package.json": json.dumps(about), "package/index.js": 'module.exports = "hello!"'})
    dist = {"tarball": f"{registry.url}/npm/-/greet-1.0.0.tgz", "shasum": hashlib.sha1(package).hexdigest()}
    versions = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about | {"dist": dist}}}
    listing = json.dumps(about | versions | {"time": {"1.0.0": "2020-01-01T00:00:00Z"}})
    put(registry.folder, {"npm/greet": listing, "npm/-/greet-1.0.0.tgz": package})
    put(
        home,
        {".npmrc": f"registry={registry.url}/npm/\n//{registry.host}/npm/:_authToken={registry.token}\naudit=false"},
    )
    put(home, {".yarnrc.yml": f'npmRegistryServer: "{registry.url}/npm"\nenableTelemetry: false'})
    scripts = {"test": "node a.test.js"}
    return {
        "package.json": json.dumps({"name": "shop", "version": "1.0.0", "scripts": scripts}),
        "a.test.js": NODE_TEST,
    }


def npm(registry, home):
    return node(registry, home), "npm install greet && npm pack && npm test"


def pnpm(registry, home):
    return node(registry, home), "pnpm add greet && pnpm pack && pnpm test && test ! -e .pnpm-store"


def yarn(registry, home):
    return node(registry, home), "yarn --version | grep ^4 && yarn add greet && yarn pack && yarn test"


def go(registry, home):
    module, place = "module shop.invalid/greet\n", "go/shop.invalid/greet/@v"
    source = {"go.mod": module, "greet.go": 'package greet\nconst Word = "hello!"\n'}
    archive = zipped({f"shop.invalid/greet@v1.0.0/{name}": text for name, text in source.items()})
    served = {"list": "v1.0.0", "v1.0.0.info": '{"Version": "v1.0.0"}', "v1.0.0.mod": module, "v1.0.0.zip": archive}
    put(registry.folder / place, served)
    put(home, {".config/go/env": f"GOPROXY={registry.url}/go\nGOSUMDB=off\nCGO_ENABLED=0\n"})
    test = 'package a\nimport ("testing"; "shop.invalid/greet")\nfunc TestA(t *testing.T) { t.Log(greet.Word) }\n'
    files = {"go.mod": "module a\ngo 1.21\n", "a.go": "package a\n", "a_test.go": test}
    return files, "go get shop.invalid/greet@v1.0.0 && go build && go test -v"


def cargo(registry, home):
    manifest = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    source = {"Cargo.toml": manifest.format("greet"), "src/lib.rs": 'pub const WORD: &str = "hello!";'}
    crate = tarred({f"greet-1.0.0/{name}": text for name, text in source.items()})
    entry = {"name": "greet", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    config = json.dumps({"dl": f"{registry.url}/crates"})
    put(registry.folder, {"index/config.json": config, "index/gr/ee/greet": json.dumps(entry)})
    put(registry.folder, {"crates/greet/1.0.0/download": crate})
    put(home, {".cargo/config.toml": f'[registries.ours]\nindex = "sparse+{registry.url}/index/"'})
    put(home, {".cargo/credentials.toml": f'[registries.ours]\ntoken = "{registry.token}"'})
    files = {"Cargo.toml": manifest.format("shop"), "src/lib.rs": '#[test] fn a() { println!("{}", greet::WORD) }'}
    return files, "cargo add --registry ours greet && cargo build && cargo test --lib -- --nocapture"


def java(registry, home):
    (registry.folder / "maven").symlink_to(DEBIANS_JARS)
    server = f"<server><id>ours</id><username>me</username><password>{registry.token}</password></server>"
    mirror = f"<mirror><id>ours</id><url>{registry.url}/maven</url><mirrorOf>*</mirrorOf></mirror>"
    put(home, {".m2/settings.xml": f"<settings><servers>{server}</servers><mirrors>{mirror}</mirrors></settings>"})
    return {"src/main/java/A.java": "class A {}", "src/test/java/ATest.java": JAVA_TEST}


def maven(registry, home):
    def plugin(name):
        version = max(each.name for each in (DEBIANS_JARS / f"org/apache/maven/plugins/maven-{name}-plugin").iterdir())
        return f"<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>"

    pom = f"""<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId><version>1</version>
    <properties><maven.compiler.release>17</maven.compiler.release></properties><dependencies></dependencies>
    <build><plugins>{"".join(map(plugin, ("resources", "compiler", "surefire")))}</plugins></build></project>"""
    junit = "<dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>"
    return java(registry, home) | {"pom.xml": pom}, f"sed -i 's,<dependencies>,&{junit},' pom.xml && mvn -B -q test"


def gradle(registry, home):
    build = f"plugins {{ id 'java' }}\nrepositories {{ maven {{ url = '{registry.url}/maven' }} }}\n"
    build += "test { testLogging.showStandardStreams = true }\n"
    add = """echo "dependencies { testImplementation 'junit:junit:4.x' }" >> build.gradle"""
    return java(registry, home) | {"build.gradle": build}, f"gradle --version && {add} && gradle build"


def clone(registry, home):
    python(registry, home)
    put(origin := registry.folder / "lib", {"word": "hello!"})
    for words in (["init"], ["add", "."], ["commit", "-m", "One"], ["update-server-info"]):
        git(origin, *words)
    return {}, f"git clone -q {registry.url}/lib/.git lib && cat lib/word"


def contents(home):
    return {path: path.is_file() and path.read_bytes() for path in home.rglob("*") if "pleat" not in path.parts}


@pytest.mark.parametrize("toolchain", [pip, uv, poetry, npm, pnpm, yarn, go, cargo, maven, gradle, clone])
async def test_a_dependency_is_added_built_and_tested(project, registry, home, monkeypatch, toolchain):
    for name in os.environ.keys() - {"PATH", "HOME", "LANG", "SSL_CERT_FILE", "PLEAT_LOCAL_SERVERS"}:
        monkeypatch.delenv(name)
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(home / ".config/pip/pip.conf"))
    put(home, {".netrc": f"machine packages.invalid login me password {registry.token}"})
    put(home, {".cache/a": "", ".local/share/a": ""})
    files, *commands = toolchain(registry, home)
    put(project.root, files)
    project.set(permissions={"allow": [*project.settings["permissions"]["allow"], "net(packages.invalid)"]})
    before = contents(home)

    for command in commands:  # Each has a session of its own, so what the first installs must last.
        (told,) = await project.run(call("bash", command=command, timeout=400), ask=decline_unasked)
        assert "[exit" not in told, told
        assert "[timed out" not in told, told
    assert "hello!" in told
    assert registry.token not in project.server.last.text
    assert registry.seen
    assert contents(home) == before
