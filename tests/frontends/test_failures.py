"""A failed command's row names the tests that failed, as the real runners print them."""

import shutil
import sys

import pytest

from pleat.views.rows import Rows
from server import call

PYTHON = "import unittest\nclass T(unittest.TestCase):\n" + "".join(
    f"    def test_{name}(self): self.assertEqual(1, 2)\n" for name in ("tax", "tip", "total")
)
NODE = "".join(
    f"require('node:test')('test_{name}', () => {{ throw Error('no') }})\n" for name in ("tax", "tip", "total")
)
NEEDS_NODE = pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")


@pytest.mark.parametrize(
    "command",
    [
        f"{sys.executable} -m unittest",
        pytest.param(f"{sys.executable} -m pytest -q 2>&1 | tail -20", marks=pytest.mark.slow),
        pytest.param("node --test --test-reporter=spec cart.js", marks=[NEEDS_NODE, pytest.mark.slow]),
        pytest.param("node --test --test-reporter=tap cart.js", marks=[NEEDS_NODE, pytest.mark.slow]),
    ],
)
async def test_each_failed_test_is_named(project, command):
    project.put("test_cart.py", PYTHON)
    project.put("cart.js", NODE)
    async with project.session() as session:
        await project.turn(session, call("bash", command=command))
    (row,) = [row for row in Rows(session.context).rows if row.kind == "tool"]
    assert len(row.failure_lines) == 3
    for name, line in zip(("test_tax", "test_tip", "test_total"), row.failure_lines, strict=True):
        assert name in line
