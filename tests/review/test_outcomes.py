"""After a pipe, only a runner's own summary says how it came out."""

import pytest

from pleat.history.review.check_runs import build_run, count_results, describe


@pytest.mark.parametrize(
    ("printed", "passed"),
    [
        ("ok 118 a\nok 119 b\n\n1..119\n# tests 119\n# pass  117\n# fail  2\n", False),
        ("ok 119 b\n\n1..119\n# tests 119\n# pass  119\n\n# ok\n", True),
        ("ℹ tests 3\nℹ pass 2\nℹ fail 1\n", False),
        ("# tests 3\n# pass 3\n# fail 0\n", True),
        ("ok 1 a\nnot ok 2 b\nok 3 c\n", False),
        ("ok 1 a\nok 2 b\n", None),
        ("ok  \t9fans.example/go\t0.1s\n", True),
    ],
)
def test_one_tests_line_is_not_the_result_of_the_run(printed, passed):
    run = build_run("npm test | tail", True, printed, [], 0)
    assert (run and run.passed) == passed


@pytest.mark.parametrize(
    ("command", "printed", "passed"),
    [
        ("npm test | grep passing", "19 passing", None),
        ("npm test | head -5", "19 passing", None),
        ("npm test | grep -E 'passing|failing'", "19 passing", True),
        ("npm test | grep ing", "19 passing\n1 failing", False),
        ("npx mocha --grep nothing", "0 passing", None),
        ("npx mocha", "10 passing", True),
        ("python -m unittest", "Ran 0 tests in 0.000s\n\nOK", None),
        ("go test ./...", "ok  \tshop/tax\t0.1s [no tests to run]", None),
        ("go test ./...", "?   \tshop\t[no test files]\nok  \tshop/tax\t0.1s", True),
        ("cargo test", "test result: ok. 3 passed; 0 failed\ntest result: ok. 0 passed; 0 failed", True),
        ("./dev t", "19 passed in 1s", True),
        ("cd api && scripts/ci | tail", "1 failed, 18 passed in 1s", False),
        ("./dev build", "built in 2s", None),
        ("./dev build && tail -1 ci.log", "19 passed in 1s", None),
        ("./upload.sh", "12 uploaded, 0 failed", None),
        ("pytest -q", "ssss\n16 skipped, 1 warning in 0.05s", None),
        ("pytest -q", "sx\n1 skipped, 1 xfailed in 0.05s", None),
        ("pytest", "=== 1 passed, 16 skipped in 0.05s ===", True),
        ("python -m unittest", "sss\n-----\nRan 3 tests in 0.001s\n\nOK (skipped=3)", None),
        ("python -m unittest", "s.\n-----\nRan 1 test in 0.001s\n\nOK (skipped=1)", True),
        ("npx jest", "Tests:       3 skipped, 3 total", None),
        ("./dev t; echo $?", "1 failed, 18 passed in 1s", False),
        ("./dev t | tail", "3 failed in 1.2s", False),
        ("python -m unittest -v", "a ... skipped\n\n-----\nRan 1 test in 0.1s\n\nOK (skipped=1)", None),
        ("cat ci.log", "19 passed in 1s", None),
        ("npm test | grep -v failing", "19 passing", None),
        ("npm test | grep -v warning", "19 passing", True),
        ("npm test | grep passing && echo no failures", "19 passing", None),
        ("pytest | tail -3; git diff | head", "19 passed", True),
        ("npx jest | tail", "Tests: 3 failed, 0 passed, 3 total", False),
    ],
)
def test_a_run_counts_as_passed_only_if_a_failure_would_have_shown(command, printed, passed):
    run = build_run(command, True, printed, [], 0)
    assert (run and run.passed) == passed


def test_a_crash_after_an_empty_suite_is_a_failure():
    assert not build_run("cargo test", False, "test result: ok. 0 passed; 0 failed\nSIGSEGV", [], 0).passed


def test_a_runs_command_is_masked_before_it_is_cut():
    run = build_run(f"pytest --db postgres://shop:{'Zq81Kd93' * 6}@db/shop", False, "1 failed", [], 0)
    assert "Zq81" not in describe(run)


@pytest.mark.parametrize("printed", ["3 failed, 2 skipped in 1.2s", "5 passing\n1 failing\n" + "  at x.js\n" * 99])
def test_a_projects_script_that_fails_with_a_count_of_tests_is_a_failed_check(printed):
    assert not build_run("./dev t", False, printed, [], 0).passed


@pytest.mark.parametrize(
    ("printed", "counts"),
    [
        ("2 failed, 7 passed, 1 skipped in 0.1s", (7, 2)),
        ("  7 passing (5ms)\n  2 failing", (7, 2)),
        ("# tests 9\n# pass  7\n# fail  2", (7, 2)),
        ("Ran 10 tests in 0.001s\n\nFAILED (failures=1, errors=1, expected failures=1)", (7, 2)),
        ("Ran 8 tests in 0.001s\n\nOK (skipped=1)", (7, 0)),
    ],
)
def test_passed_and_failed_tests_are_counted(printed, counts):
    assert (count_results(printed, "pass"), count_results(printed, "fail")) == counts
