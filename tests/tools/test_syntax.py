import random
import subprocess

from pleat_tools.shell import syntax

JOINTS = [" | ", " | ", " | ", "\n", "\n", "\n\n", " # note\n", "\n# note\n", " \\\n\n", " && ", " &&\n", "; ", " |\n"]
ENDS = ["", "", " 2>&1", " >/dev/null", " \\\n b", " 'c\nd'"]


def test_a_command_line_has_the_simple_commands_that_bash_runs(tmp_path):
    chance, log = random.Random(1), tmp_path / "log"
    body = f"""{{ local IFS=,; echo "$FUNCNAME,$*" | paste -sd N - >> {log}; }}"""
    setup = "".join(f"prog{number}() {body}\n" for number in range(6))
    for _ in range(300):
        joints = ["", *chance.choices(JOINTS, k=chance.randint(1, 5))]
        names = (f"{chance.choice(['', '', '', chr(92)])}prog{number}" for number in range(len(joints)))
        command = "".join(f"{joint}{name} a{chance.choice(ENDS)}" for joint, name in zip(joints, names, strict=True))
        log.write_text("")
        subprocess.run(["bash", "-c", setup + command], check=True)
        found = (",".join(words).replace("\n", "N") for words in syntax.parse(command).parts)
        assert sorted(found) == sorted(log.read_text().split()), command
