"""An SDK that is imported lazily has the same names as one that is not."""

import subprocess
import sys

import pytest

from pleat.models.lazy_imports import SDKS

LAZILY = "import sys; from pleat.models import lazy_imports; lazy_imports.install()\n"
LIST_NAMES = """
import inspect, {sdk} as sdk
for name in {names}:
    value = getattr(sdk, name)
    print(name, sorted(vars(value)) if inspect.isclass(value) else type(value).__name__)
"""


def run(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True)


@pytest.mark.slow
@pytest.mark.parametrize("sdk", SDKS)
def test_every_public_name_is_what_it_would_have_been(sdk):
    names = run(f"import {sdk}; print([name for name in {sdk}.__all__ if name != 'types'])").strip()
    program = LIST_NAMES.format(sdk=sdk, names=names)
    assert run(LAZILY + program) == run(program)


def test_a_client_needs_few_modules_and_a_plugins_setting_lasts():
    count = "print(sum(name.startswith('openai') for name in sys.modules))\n"
    program = f"import openai; openai.AsyncOpenAI(api_key='a'); {count}openai.api_key = 'b'; openai.base_url"
    lazily, key = run(f"{LAZILY}{program}; print(openai.api_key)").split()
    assert int(lazily) < int(run(f"import sys; {program}")) / 5
    assert key == "b"


def test_a_name_is_found_while_another_thread_runs_the_packages_file():
    program = """
import concurrent.futures, openai
with concurrent.futures.ThreadPoolExecutor() as pool:
    whole = pool.submit(getattr, openai, "base_url")
    for name in ("RateLimitError", "APIError", "Timeout", "AsyncOpenAI", "NotFoundError"):
        getattr(openai, name)
    print(whole.result(), hasattr(openai, "nothing"))
"""
    assert run(LAZILY + program).split() == ["None", "False"]
