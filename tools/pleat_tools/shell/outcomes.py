"""The few words of a command's output that say how it came out, such as "2438 passed"."""

import functools
import re

from pleat_tools.support.text import one_line

_OUTCOME = re.compile(
    r"""\b\d+\ (?:passed|failed|passing|failing|errors?|examples?|tests?\ (?:passed|failed|run))\b
        (?!\ \(\d+\ fixed,\ 0\ remaining\))
        [\w ,;]*?(?=\ in\ \d|[^\w ,;]|$)
      | \btest\ result:\ \w+\.\ \d+\ passed;\ \d+\ failed
      | ^(?:OK|FAILED)(?:\ \(.*\))?$ | ^(?:ok|FAIL)\s+(?!\d+\b(?![./]))\S+
      | (?<=^[#ℹ]\ )(?:pass|fail)\ +[1-9]\d* | ^not\ ok\ \d+(?!.*\#\ (?i:todo))\b
      | \bAll\ checks\ passed | \bno\ issues\ found | \bBUILD\ (?:SUCCESS|FAIL)\w*
      | \badded\ \d+\ packages? | \bSuccessfully\ (?:installed|built)\ .* | \bbuilt\ in\ [\d.]+\ ?m?s""",
    re.VERBOSE | re.MULTILINE,
)
# The title of a test that has passed may speak of errors, as `ok 179 error is thrown` does.
_TITLE_OF_A_TEST = re.compile(r"(?m)^[ \t]*(?:ok \d+ .*|[✓✔√] (?!.*\d pass).*\b\d+ (?:errors?|failed|failing)\b.*)")


@functools.lru_cache(1024)
def find_last_outcome(printed: str) -> str:
    """Return the last phrase such as "2438 passed" near the end of an output, or ""."""
    found = list_outcomes(printed)
    return found[-1] if found else ""


def list_outcomes(printed: str) -> list[str]:
    """Return each phrase such as "2438 passed" near the end of an output."""
    end = _TITLE_OF_A_TEST.sub("", printed[-4000:])[-3000:]
    return [one_line(found, 200) for found in _OUTCOME.findall(end)]
