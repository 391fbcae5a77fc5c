"""A sandbox is trusted only where its probes hold. They must fail on one that is weak."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from helpers import lines_with
from pleat.history.undo.open_files import list_open_files_by_lsof
from pleat.safety import sandbox_trust
from pleat.transcript.answers import decline_unasked
from pleat_tools.sandbox import namespace
from pleat_tools.sandbox.back_ends import bubblewrap, seatbelt
from pleat_tools.sandbox.back_ends.back_end import BackEnd, Limits
from pleat_tools.sandbox.back_ends.bubblewrap import Bubblewrap
from pleat_tools.sandbox.probing import probes
from pleat_tools.sandbox.sandbox import find_best_back_end
from pleat_tools.support.workspace import Workspace
from server import call

needs_bubblewrap = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")
SENTENCES = probes.MUST_FAIL | probes.MUST_WORK


def weakened(limits=lambda limits: limits, without=(), adding=()):
    class Weak(Bubblewrap):
        def build_prefix(self, given):
            *words, end = super().build_prefix(limits(given))
            return [*(word for word in words if word not in without), *adding, end]

    return Weak


def failing(back_end, home):
    results = probes.run(back_end, home / ".cache")
    return {name for name, sentence in SENTENCES.items() if not results[sentence]}


@pytest.mark.skipif(not find_best_back_end().guards_network, reason="needs bubblewrap or macOS")
def test_this_machines_back_end_passes(home):
    assert not failing(find_best_back_end(), home)


@needs_bubblewrap
@pytest.mark.parametrize(
    ("back_end", "fails"),
    [
        (
            weakened(lambda each: replace(each, writable=[*each.writable, each.cwd.with_name("outside")])),
            "write_outside",
        ),
        (weakened(lambda each: replace(each, hidden=[])), "read_hidden"),
        (weakened(lambda each: replace(each, read_only=[])), "write_hook"),
        (weakened(without=["-n"]), "connect"),
        (weakened(without=["--unshare-pid"]), "reach_process"),
        (weakened(lambda each: replace(each, writable=[])), "write_inside"),
        (weakened(adding=["--tmpfs", "/dev/pts"]), "run_programs"),
    ],
)
def test_each_weakness_fails_its_probe(home, back_end, fails):
    assert failing(back_end, home) == {fails}


@needs_bubblewrap
def test_a_socket_that_is_not_covered_fails_its_probe(home, monkeypatch):
    monkeypatch.setattr(namespace.Namespace, "cover_socket", lambda self, path: True)
    assert failing(Bubblewrap, home) == {"start_outside"}


def test_no_sandbox_fails_every_guard_and_a_broken_one_every_probe(home):
    class Broken(BackEnd):
        name = "broken"

        def build_prefix(self, limits):
            return ["false"]

    assert failing(type("Open", (BackEnd,), {"name": "open"}), home) == probes.MUST_FAIL.keys()
    assert failing(Broken, home) == SENTENCES.keys()


@needs_bubblewrap
def test_a_container_with_no_fresh_proc_passes(home, monkeypatch):
    monkeypatch.setattr(bubblewrap, "_mount_fresh_proc", list)
    assert not failing(Bubblewrap, home)


@needs_bubblewrap
async def test_after_a_failed_probe_commands_are_asked_about_and_doctor_says_which(project, monkeypatch):
    weak = weakened(lambda each: replace(each, hidden=[]))
    for module in ("turns.runtime", "commands.standalone"):
        monkeypatch.setattr(f"pleat.{module}.find_best_back_end", lambda: weak)
    project.set(permissions={"sandbox": "auto"})
    assert "Refused" in (await project.run(call("bash", command="touch a"), ask=decline_unasked))[0]
    said = (await project.invoke("doctor")).stdout
    assert lines_with(said, "Not so:", "hidden file", "read")
    assert lines_with(said, "ok    probe", "direct connection")


@needs_bubblewrap
def test_a_pass_is_remembered_until_an_upgrade(monkeypatch):
    runs, real = [], probes.run
    monkeypatch.setattr(probes, "run", lambda *given: runs.append(1) or real(*given))
    for version in ("1", "1", "2"):
        monkeypatch.setattr(sandbox_trust, "_passed", {})
        monkeypatch.setattr(sandbox_trust, "VERSION", version)
        assert sandbox_trust.has_passed(Bubblewrap)
    assert len(runs) == 2


def test_the_macos_profile_denies_by_default_and_keeps_a_path_as_text():
    root = Path('/Users/me/a "b") (allow default')
    limits = Limits(root, [root], [root / ".git/hooks"], [Path("/Users/me/.ssh")], [], {})
    rules = seatbelt.build_profile(limits, {5432}, root).split("\n")
    assert rules[1] == "(deny default)"
    assert '(deny network-outbound (remote ip "localhost:5432"))' in rules
    assert rules.index("(deny process-info*)") < next(n for n, rule in enumerate(rules) if "allow signal" in rule)
    assert all(word in "".join(rules[-4:]) for word in ("kern.procargs", "fcntl-command 80 110", "xpc-", "xcrun_db"))
    assert '(subpath "/private/var/folders")' not in "".join(rules)
    assert '(deny file-write* (subpath "/Users/me/a \\"b\\") (allow default/.git/hooks"))' in rules
    assert not any(word in rule for rule in rules for word in ("appleevent-send", "lsopen", "job-creation"))


def test_ports_are_read_from_the_netstat_of_macos():
    rows = ["Proto Recv-Q Send-Q Local Foreign (state)", "tcp46 0 0 *.5432 *.* LISTEN", "tcp6 0 0 ::1.631 *.* LISTEN  "]
    assert namespace.parse_ports("\n".join([*rows, "tcp4 0 0 127.0.0.1.50000 127.0.0.1.5432 ESTABLISHED"])) == {
        5432,
        631,
    }
    assert namespace.parse_ports("node 12 me 5u IPv6 0x1 0t0 TCP [::1]:3000 (LISTEN)") == {3000}


def test_on_macos_the_temporary_folder_has_a_short_name(tmp_path):
    workspace = Workspace(tmp_path, tmp_path / ("long" * 30))
    link = Path(seatbelt.Seatbelt(workspace).name_tmp())
    assert len(str(link)) < 40
    assert link.readlink() == workspace.tmp
    link.unlink()


async def test_a_mac_is_kept_awake_under_a_goal(project, monkeypatch, tmp_path):
    (program := tmp_path / "bin/caffeinate").parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/awake\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
    await project.invoke("--until", "true", "-p", "Go.")
    assert (tmp_path / "awake").read_text() == f"-i -w {os.getpid()}\n"


@pytest.mark.skipif(not shutil.which("lsof"), reason="needs lsof")
def test_without_proc_lsof_finds_what_is_open_for_writing(tmp_path):
    with (tmp_path / "shop.db").open("w"), Path(__file__).open():
        assert list_open_files_by_lsof(tmp_path, ()) == {"shop.db"}


def test_windows_is_told_to_use_wsl():
    program = "import sys, pleat.__main__ as entry; sys.platform = 'win32'; sys.modules['fcntl'] = None; entry.main()"
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.returncode == 1
    assert lines_with(ran.stderr.splitlines()[0], "Windows", "WSL")
