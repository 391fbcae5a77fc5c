import json
import os
import signal
import subprocess

import pytest

from helpers import git, invoke, running
from screens import wait_until


class Sessions:
    """A project's sessions, as another process sees them."""

    def __init__(self, project):
        self._project = project

    def all(self):
        printed = invoke("--settings", self._project.file, "sessions", "--json").stdout
        return [json.loads(line) for line in printed.splitlines()]

    def reach(self, *states):
        wait_until(lambda: sorted(each["state"] for each in self.all()) == sorted(states), lambda: str(self.all()))
        return self.all()

    def processes(self):
        """The client, the keeper and the session, as far as they live. Each is the parent of the next."""
        listed = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,stat=,command="], text=True).splitlines()
        rows = [line.split() for line in listed if f"pleat --settings {self._project.file}" in line.replace("=", " ")]
        parents = {int(row[0]): int(row[1]) for row in rows if row[2][0] != "Z" and row[3] != "sh"}

        def depth(process):
            return 1 + depth(parents[process]) if process in parents else 0

        return sorted(parents, key=depth)

    def none_is_left(self):
        wait_until(lambda: not running(str(self._project.file)), lambda: str(running(str(self._project.file))))


@pytest.fixture
def sessions(project):
    yield (found := Sessions(project))
    for process in found.processes():
        os.kill(process, signal.SIGKILL)


@pytest.fixture
def repository(project):
    project.put("prices.txt", "tea 1\n")
    project.put(".gitignore", ".env\n")
    git(project.root, "init", "-b", "main")
    git(project.root, "config", "user.name", "Test")
    git(project.root, "config", "user.email", "test@example.com")
    git(project.root, "add", "-A")
    git(project.root, "commit", "-m", "Start")
    return project
