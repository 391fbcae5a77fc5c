"""The sandbox starts whatever the machine holds, and says which writes the user will not see."""

import contextlib
import os
import re
import socket
import tempfile
import threading
from pathlib import Path

import pytest

from helpers import lines_with, of_type
from pleat_tools.sandbox.sandbox import find_best_back_end
from server import Step, call

pytestmark = pytest.mark.skipif(find_best_back_end().name != "bubblewrap", reason="needs bubblewrap")


def bash(command):
    return call("bash", command=command)


async def test_both_are_told_once_of_a_script_that_stays_in_the_sandbox(project, server):
    install = "mkdir -p ~/.local/bin ~/.config/tool ~/.npm; touch ~/.local/bin/tool ~/.config/tool/rc ~/.npm/cached"
    server.steps = [bash(install), bash(install)]
    done = await project.invoke("-p", "Go.")
    first, second = server.last.results
    for told in (first, done.stderr):
        (line,) = lines_with(told, "only", "sandbox's copy")
        assert re.findall(r"~/[\w./]*\w", line) == ["~/.config/tool", "~/.local/bin"]
    assert "outside=true" in first
    assert second == "[no output]"


async def test_a_package_that_the_user_installs_later_wins_at_any_depth(project, home):
    jar = ".m2/repository/com/example/lib/1.0/lib.jar"

    def install():
        (home / jar).parent.mkdir(parents=True)
        (home / jar).write_text("the user's")

    read = bash(f"cat ~/{jar}")
    read.before = install
    assert (await project.run(bash(f"mkdir -p ~/{Path(jar).parent}; echo old > ~/{jar}; sleep .05"), read))[
        1
    ] == "the user's"


async def test_thousands_of_files_in_the_home_add_no_mounts_and_stay_as_they_are(project, home):
    for number in range(3200):
        (home / f"note-{number:04}").write_text("mine")
    mounts, written, read = await project.run(
        bash("wc -l < /proc/self/mountinfo"), bash("echo x > ~/note-3199; rm ~/note-3198"), bash("cat ~/note-319[89]")
    )
    assert int(mounts) < len(Path("/proc/self/mountinfo").read_text().splitlines()) + 200
    assert "was not kept" in written
    assert read == "minemine"


async def test_a_socket_that_closes_as_a_command_starts_does_not_stop_it(project):
    is_over = threading.Event()

    def come_and_go(folder):
        while not is_over.is_set():
            name = Path(folder, os.urandom(4).hex())
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(str(name))
                is_over.wait(0.004)
            name.unlink()

    with contextlib.ExitStack() as stack:
        thread = threading.Thread(
            target=come_and_go, args=[stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))]
        )
        thread.start()
        stack.callback(thread.join)
        stack.callback(is_over.set)
        assert await project.run(*(bash(f"echo {n}") for n in range(15))) == list(map(str, range(15)))


async def test_pnpm_is_told_where_the_users_store_is(project, home, monkeypatch):
    monkeypatch.delenv("PNPM_HOME", raising=False)
    assert await project.run(bash("echo $pnpm_config_store_dir")) == [f"{home}/.local/share/pnpm/store"]


async def test_the_user_is_told_where_a_file_in_tmp_really_is(project):
    async with project.session() as session:
        await project.turn(session, bash("echo 1 > /tmp/result.csv"), Step("It is in /tmp/result.csv."))
        place = of_type(session, "notice")[-1].text.rpartition(" ")[2]
    assert Path(place).read_text() == "1\n"
