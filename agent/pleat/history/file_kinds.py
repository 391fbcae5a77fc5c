"""What a file is for, by the names that toolchains give such files."""

import re

TEST_BY_NAME = re.compile(r"((^|/)test(s|[_.-][^/.]*)|[._](test|spec)s?|Tests?)\.\w+$")  # Runners collect by this.
TEST = re.compile(
    rf"(^|/)(tests?|__tests__|specs?|testdata|__snapshots__)/|(^|/)test[_.-][^/]*$|{TEST_BY_NAME.pattern}"
)
TEST_SETTINGS = re.compile(
    r"(^|/)(conftest\.py|pytest\.ini|tox\.ini|sitecustomize\.py|mocha\.opts|(jest|vitest)\.config\.\w+)$"
)
TEST_REPORT = re.compile(
    r"(^|/)(\.coverage(\.[^/]*)?$|((\w+-)?coverage|clover|junit)\.xml$|coverage-[\w-]+\.json$|lcov\.info$|"
    r"(htmlcov|\.nyc_output|lcov-report)/)"
)
DEPENDENCIES = re.compile(
    r"(^|/)(pyproject\.toml|setup\.(py|cfg)|requirements/?[^/]*\.(txt|in)|Pipfile|package\.json|go\.(mod|sum)|"
    r"environment\.ya?ml|Cargo\.toml|pom\.xml|[^/]*\.gradle(\.kts)?|libs\.versions\.toml|Gemfile|composer\.json|[^/]*\.csproj|"
    r"[^/]*[.-]lock(\.json|\.yaml)?)$"
)
CI = re.compile(
    r"(?i)(^|/)(\.github/(workflows|actions)/|\.(circle)?ci/|\.buildkite/|jenkinsfile|[^/]*(\bci|pipelines|travis)\.ya?ml)"
)
PROSE = re.compile(r"\.(md|rst|txt|adoc)$")


def is_of_tests(name: str) -> bool:
    """Return whether a file is a test, lies among the tests, or holds their settings."""
    return bool(TEST.search(name) or TEST_SETTINGS.search(name))
