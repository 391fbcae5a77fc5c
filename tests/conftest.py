import compileall
import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from helpers import ROOT, Project, can_observe, forbid_observing
from package_registry import registry  # noqa: F401 (a fixture)
from pleat.config.providers.known import PROVIDERS
from pleat.context import tokens
from pleat.models import lazy_imports
from pleat.transcript import answers
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import Server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(200_000, 20, 50)
tokens.load()
lazy_imports.install()
# Under nohup, every child would ignore this too, and the tests that close a terminal would hang.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_configure(config):
    """Many tests start Pleat or its helpers as processes. Where Python saves no bytecode, each would compile it all."""
    if not hasattr(config, "workerinput"):
        for package in ("agent", "tools"):
            compileall.compile_dir(ROOT / package, quiet=1)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Each test has a home folder of its own, no keys, and no servers to find but those that it starts."""
    for name in [
        name
        for name in os.environ
        if name.startswith(("XDG_", "OPENAI_", "ANTHROPIC_", "NO_COLOR", "GIT_", "AWS_", "AZURE_"))
        or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    for provider in PROVIDERS.values():
        monkeypatch.delenv(provider.key_variable or "NONE", raising=False)
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    if refs := os.environ.get("PLEAT_TEST_REFS"):
        (home / ".gitconfig").write_text(f"[init]\ndefaultRefFormat = {refs}\n")
    monkeypatch.setenv("PLEAT_LOCAL_SERVERS", "")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.chdir(home)
    monkeypatch.setattr(answers, "REACTION_SECONDS", 0)  # A test reacts faster than a person.
    return home


@pytest.fixture
def server():
    with Server() as server:
        yield server
    assert not server.invalid


@pytest.fixture
def project(tmp_path, server):
    return Project(tmp_path, server)


@pytest.fixture(params=["observed", pytest.param("snapshots", marks=pytest.mark.slow)])
def method(request, project, monkeypatch):
    """Each way of recording changes. Commands can signal to the test through ../signals, which is not recorded."""
    (signals := project.root.with_name("signals")).mkdir()
    project.set(permissions={"writable": [str(signals)], "allow": ["bash"]})
    if request.param == "snapshots":
        forbid_observing(monkeypatch)
    elif find_best_back_end().name != "bubblewrap" or not can_observe():
        pytest.skip("writes cannot be observed here")
    return request.param


@pytest.fixture
def no_sandbox(project):
    """Then a command is asked about."""
    project.set(permissions={"sandbox": "off"})
