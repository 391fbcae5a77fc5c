import pytest

from helpers import git

CART = """\
def total(prices):
    return round(sum(prices), 2)


def count(items):
    return len(items)


def refund(prices):
    return -round(sum(prices), 2)
"""
TESTS = """\
from cart import count, total


def test_total():
    assert total([1, 2]) == 3


def test_count():
    assert count([1]) == 1
"""


@pytest.fixture
def shop(project):
    """A small repository with tests that pass."""
    project.put("cart.py", CART)
    project.put("tests/test_cart.py", TESTS)
    project.put("check.py", "from tests.test_cart import *\n\ntest_total(), test_count()\nprint('2 passed')\n")
    git(project.root, "init", "-b", "main")
    git(project.root, "add", "-A")
    git(project.root, "commit", "-m", "Start")
    return project
