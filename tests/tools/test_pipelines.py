import random
import subprocess

from pleat_tools.shell.pipelines import expose_statuses

FILTERS = [
    "tail -1",
    "head -1",
    "grep -v x | tail -1",
    "sort 2>&1 | head -2",
    "tee /dev/null",
    "grep 'a|b' | cat",
    "awk 1 | cat",
]


def run(script):
    return subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=20, check=False)


def test_a_filtered_command_line_exits_as_it_would_without_its_filters():
    chance = random.Random(1)
    for _ in range(100):
        bare = piped = ""
        for joint in ["", *chance.choices([" && ", " || ", "; ", "\n"], k=chance.randrange(3))]:
            worker = f"sh -c 'seq 30000; exit {chance.choice([0, 0, 3])}'{chance.choice(['', ' 2>&1'])}"
            before = chance.choice(["", "", "cd . && ", "A=é ", "yes | ", "! ", "cat /dev/null | "])
            wrapped = chance.choice(["{}", "{}", "({})", "({}) | tail -1"])
            bare += f"{joint}{before}{worker}" if wrapped == "{}" else f"{joint}({before}{worker})"
            piped += joint + wrapped.format(f"{before}{worker} | {chance.choice(FILTERS)}")
        assert run(expose_statuses(piped)).returncode == run(bare).returncode, expose_statuses(piped)


def test_a_pipeline_that_is_run_for_its_answer_or_its_output_is_left_alone():
    for command in ["./app --bad 2>&1 | grep -q Usage", 'test "$(./app | head -1)" = a', "yes | head -3 > input"]:
        assert expose_statuses(command) == command


def test_the_filters_print_what_they_would_have():
    assert run(expose_statuses("seq 30000 | grep 9 | head -2 > /dev/stdout")).stdout == "9\n19\n"


def test_a_failure_that_bash_would_report_stays_one():
    for command in ["set -o pipefail; echo 1 | grep PASS | tee /dev/null", "seq 2 -1 1 | sort -c"]:
        assert run(expose_statuses(command)).returncode == 1


def test_a_program_that_the_next_one_stops_reading_has_not_failed():
    assert run(expose_statuses("seq 200000 | awk '{print; exit}' | cat")).returncode == 0
