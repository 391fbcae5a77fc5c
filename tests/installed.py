"""Uses an installed Pleat in a project that has its own agent/ and tools/: python tests/installed.py PROGRAM"""

import os
import pty
import select
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import Project
from server import Server, Step, call


def converse(command, folder, *exchanges):
    """In a terminal: wait for each text, then type."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(command, cwd=folder, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            for wanted, typed in exchanges:
                seen = b""
                while wanted not in seen:
                    assert select.select([ours], [], [], 60)[0], seen[-2000:]
                    seen += os.read(ours, 1 << 16)
                os.write(ours, typed)
        finally:
            process.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, Server() as server:
        os.environ.update(HOME=home, TERM="xterm-256color", PATH="/usr/bin:/bin")
        project = Project(Path(home), server)
        for package in ("agent", "tools"):
            project.put(f"{package}/__init__.py", "raise SystemExit('the wrong package')\n" + "x = 1\n" * 3000)
        pleat = [sys.argv[1], "--settings", str(project.file)]
        server.steps = [call("grep", pattern="wrong"), call("read_file", path="agent/__init__.py"), Step("Found.")]
        assert subprocess.check_output([*pleat, "-p", "Look."], cwd=project.root, input=b"") == b"Found.\n"
        assert "tools/__init__.py:1:" in server.last.results[0]
        converse(pleat, project.root, (b"for anything", b"Hello\r"), (b"Done.", b""))
        converse([sys.argv[1], "replay", "sample"], project.root, (b"paused", b"c"), (b"compacted", b""))
    print(f"{sys.argv[1]} works")
