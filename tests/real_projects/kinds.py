"""Small projects that are made with their real tools, and what a working day does in each."""

import json
import os
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from helpers import git

USERS_ENVIRONMENT = dict(os.environ)  # It names the registries. Each test then gets a home of its own.
RUSTUP = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
RUFF = f"{sys.executable} -m ruff"
MARKS = 6  # lines of a source file that can be edited, far enough apart to be hunks of their own


@dataclass
class Kind:
    source: str  # It has the comments `mark 0` to `mark 5`, and the answer 42.
    comment: str
    check: str  # It passes while the answer is 42.
    commands: list[str]  # {n} is a number that is new each time.
    install: str = "true"  # what a fresh clone needs before its check


def run(folder, command):
    ran = subprocess.run(command, shell=True, cwd=folder, env=USERS_ENVIRONMENT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def marks(comment, filler):
    return "".join(
        f"{comment} mark {n}\n" + "".join(filler.format(n=n * 9 + k) for k in range(6)) for n in range(MARKS)
    )


def python(project):
    project.put(
        "pyproject.toml",
        '[project]\nname = "shop"\nversion = "1"\n[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n',
    )
    project.put("src/shop/__init__.py", marks("#", "value_{n} = {n}\n") + "ANSWER = 42\n")
    project.put("src/shop/untidy.py", "x=[1,\n  2]\n")
    project.put("tests/test_shop.py", "import shop\n\n\ndef test_answer():\n    assert shop.ANSWER == 42\n")
    project.put(".gitignore", ".venv/\n__pycache__/\n")
    with zipfile.ZipFile(project.root / "dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "WORD = 1\n")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("dep-1.dist-info/RECORD", "dep.py,,\n")
    install = f"uv venv -q --python {sys.executable} && uv pip install -q --python .venv -e . pytest"
    run(project.root, install)
    commands = [
        f"echo 'y{{n}}={{n}}' >> src/shop/untidy.py && {RUFF} format -q src",
        "uv pip install -q --offline --reinstall --python .venv ./dep-1-py3-none-any.whl",
        "sed -i '1i # patched {n}' .venv/lib/*/site-packages/iniconfig/__init__.py",
    ]
    return Kind("src/shop/__init__.py", "#", "python -m pytest -q", commands, install)


def npm(project):
    scripts = {"generate": "node generate.js", "test": "node --test test/"}
    project.put("package.json", json.dumps({"name": "shop", "version": "1.0.0", "scripts": scripts}, indent=2))
    project.put("src/index.js", marks("//", "const value{n} = {n};\n") + "exports.answer = 42 * require('one');\n")
    project.put(
        "test/a.test.js", "require('node:test')('it', () => require('assert').equal(require('../src').answer, 42))"
    )
    project.put("generate.js", "const fs = require('fs'); fs.mkdirSync('gen', {recursive: true});\nfor (const n of [1, 2, 3]) fs.writeFileSync(`gen/${n}.js`, `// ${process.argv[2]}\\n`)")  # fmt: skip
    for name in ("one", "two"):
        project.put(f"vendor/{name}/package.json", json.dumps({"name": name, "version": "1.0.0"}))
        project.put(f"vendor/{name}/index.js", "module.exports = 1\n")
    project.put(".gitignore", "node_modules/\n")
    project.put(".npmrc", "install-links=true\naudit=false\nfund=false\nupdate-notifier=false\noffline=true\n")
    run(project.root, "npm install ./vendor/one")
    commands = [
        "npm run -s generate {n}",
        "npm install -s ./vendor/two",
        "npm uninstall -s two",
        "sed -i '1i // patched {n}' node_modules/one/index.js",
    ]
    return Kind("src/index.js", "//", "node --test test/a.test.js", commands, "npm install")


def rust(project):
    project.put("Cargo.toml", '[package]\nname = "shop"\nversion = "1.0.0"\nedition = "2021"\n[lib]\ndoctest = false\n')
    tests = (
        "#[cfg(test)]\nmod tests {\n    #[test]\n    fn it() {\n        assert_eq!(super::ANSWER, 6 * 7);\n    }\n}\n"
    )
    project.put("src/lib.rs", marks("//", "pub const V{n}: u8 = {n};\n") + f"pub const ANSWER: u8 = 42;\n{tests}")
    project.put(".gitignore", "target/\n")
    run(project.root, "cargo build -q --offline")
    commands = ["cargo build -q --offline", "cargo clean -q", "cargo doc -q --offline --no-deps --help > doc{n}.txt"]
    return Kind("src/lib.rs", "//", "cargo test -q --offline", commands)


def c(project):
    project.put("Makefile", "shop: main.o lib.o\n\tcc -o $@ $^\ntest: shop\n\t./shop\nclean:\n\trm -f shop *.o\n")
    project.put("lib.c", marks("//", "int value{n} = {n};\n") + "int answer = 42;\n")
    project.put("main.c", "extern int answer;\nint main(void) { return answer != 6 * 7; }\n")
    project.put(".gitignore", "*.o\nshop\n*.a\n")
    run(project.root, "make")
    return Kind("lib.c", "//", "make -s test", ["make -s", "make -s clean", "make -s && ar rcs lib{n}.a lib.o"])


def lfs_and_submodule(project):
    (library := project.root.with_name("library")).mkdir()
    (library / "lib.txt").write_text("library\n")
    for arguments in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "Start"]):
        git(library, *arguments)
    git(project.root, "config", "--global", "protocol.file.allow", "always")
    git(project.root, "lfs", "install")
    git(project.root, "lfs", "track", "*.bin")
    git(project.root, "submodule", "add", library, "library")
    project.put("asset.bin", b"\0asset" * 1000)
    project.put("notes.sh", marks("#", "value{n}={n}\n") + "answer=42\n")
    commands = [
        "head -c 5000 /dev/urandom > asset.bin",
        "head -c 5000 /dev/urandom > asset{n}.bin && git add asset{n}.bin",
        "cd library && echo {n} >> lib.txt && git commit -qam inner && cd ..",
    ]
    check = (
        ". ./notes.sh && test $answer = $((6 * 7)) && grep -q library library/lib.txt && ! grep -q git-lfs asset.bin"
    )
    return Kind("notes.sh", "#", check, commands, "git submodule update -q --init")


KINDS = [python, npm, rust, c, lfs_and_submodule]


def make(project, make_kind, monkeypatch):
    """Make a project with one commit. Its virtual environment, if it has one, is active."""
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP)
    git(project.root, "init", "-b", "main")
    for name, value in (("user.name", "Test"), ("user.email", "test@example.com")):
        git(project.root, "config", "--global", name, value)
    kind = make_kind(project)
    project.put("mine.txt", "The user's.\n")
    git(project.root, "add", "-A")
    git(project.root, "commit", "-m", "Start")
    monkeypatch.setenv("VIRTUAL_ENV", str(project.root / ".venv"))
    monkeypatch.setenv("PATH", f"{project.root}/.venv/bin:{os.environ['PATH']}")
    return kind
