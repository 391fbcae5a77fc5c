import errno
import json
import os
import resource
import subprocess
import typing

import pytest

from helpers import KEY, ROOT, lines_with, of_type, running, slash, until
from pleat.context.journal import Journal
from pleat.errors import TranscriptError, UsageError
from pleat.replay import printing
from pleat.transcript import events, storage
from server import Step, call


async def test_the_file_is_private_versioned_and_ignored_by_git(project):
    async with project.set(context_compact={"transcript_dir": "work/logs"}).session() as session:
        await project.turn(session)
    lines = [json.loads(line) for line in session.path.read_text().splitlines()]
    assert lines[0]["format"] == 4
    assert session.path.stat().st_mode & 0o777 == 0o600
    assert [(line["id"], line["parent"]) for line in lines] == [(n, n - 1 if n else None) for n in range(len(lines))]
    assert (project.root / "logs/.gitignore").read_text() == "*\n"


async def test_a_session_in_which_nothing_was_said_leaves_no_file(project):
    async with project.session() as session:
        await slash(session, "/context")
    assert not session.path.exists()


@pytest.mark.slow
async def test_a_transcript_cut_at_any_byte_resumes_and_takes_more(project, server):
    project.put("a.txt", "汉字" * 20)
    async with project.session() as session:
        await project.turn(session, call("read_file", path="a.txt"))
    whole = session.path.read_bytes()
    inside = whole.index("汉".encode())
    for end in (inside + 1, inside + 2, whole.rindex(b"\n", 0, inside) + 1, len(whole) - 9, len(whole) - 1):
        session.path.write_bytes(whole[:end])
        async with project.session(session.path) as again:
            await project.turn(again, say="After the crash.")
        assert ("汉字" in server.last.results[0]) == (end > inside + 2)
        assert of_type(Journal(storage.read(session.path)[0]), "user")[-1].text == "After the crash."


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "damage"),
    [
        (0, lambda line: line[:20]),
        (0, lambda line: b"\0" * len(line)),
        (2, lambda line: line[: line.index(b"cart") + 4]),
        (2, lambda line: line.replace(b"cart", b"cart\xff\0")),
    ],
)
async def test_a_damaged_transcript_is_reported_and_goes_on_with_all_that_is_readable(project, server, line, damage):
    for words in ("An older session.", "Port the cart today."):
        async with project.session() as session:
            await project.turn(session, call("bash", command="echo $((6 * 7))"), say=words)
    lines = session.path.read_bytes().split(b"\n")
    lines[line] = damage(lines[line])
    session.path.write_bytes(b"\n".join(lines))
    done = await project.invoke("-c", "-p", "Go on.")
    assert done.exit_code == 0
    assert lines_with(done.stderr, "damaged", f"line {line + 1}")
    assert "Port the cart" in server.last.text
    assert server.last.results == ["42"]
    assert "older" not in server.last.text


@pytest.mark.slow
async def test_kill_9_keeps_finished_steps_and_leaves_no_process(project, server):
    nap = f"sleep 60.{os.getpid()}"
    server.steps = [call("bash", command="echo first"), call("bash", command=f"touch began; {nap}")]
    with subprocess.Popen(project.command("--yes", "-p", "Go."), stdin=subprocess.DEVNULL) as process:
        await until((project.root / "began").exists)
        process.kill()
    await until(lambda: not running(nap))
    assert project.cli("--continue", "-p", "Go on.").returncode == 0
    assert server.last.results[0] == "first"
    assert "interrupted" in server.last.results[1]


async def test_odd_characters_are_saved_and_sent(project, server):
    project.put("odd.txt", "a\u2028b\x85c".encode() + b"\xed\xa0\xbd" + b"." * 9000 + b"\0end")
    async with project.session() as session:
        await project.turn(
            session, Step("half \ud83d pair \0 \u2028", [("read_file", {"path": "odd.txt"})]), say="é \udcff"
        )
    assert "half \ufffd pair \0 \u2028" in server.last.text
    assert server.last.results[0].startswith("a\u2028b\x85c")
    assert all(json.loads(line) for line in session.path.read_text().splitlines())
    assert "␀" in "".join(printing.render_plain(storage.read(session.path)[0]))


async def test_a_resume_after_a_compaction_sends_the_same_bytes(project, server):
    async with project.session() as session:
        await project.turn(session, *project.reads(4), call("compact"))
    before = server.last.body
    project.put("src/m0.py", "changed since")
    async with project.session(session.path) as session:
        await project.turn(session)
    assert server.last.body["messages"][: len(before["messages"])] == before["messages"]
    assert server.last.body["tools"] == before["tools"]


@pytest.mark.slow
async def test_a_second_process_is_refused(project):
    async with project.session() as session:
        await project.turn(session)
        done = project.cli("--continue", "-p", "Me too.")
    assert done.returncode == 1
    assert "open in another Pleat" in done.stderr
    assert "Me too" not in session.path.read_text()


@pytest.mark.slow
async def test_the_file_grows_with_the_work_and_not_with_its_square(project):
    sizes = []
    async with project.window(16_000).session() as session:
        for n in range(100):
            await project.turn(session, *project.reads(1, 600, f"f{n}_"), say=f"Request {n}. " * 30)
            await slash(session, "/compact")
            sizes.append(session.path.stat().st_size)
    assert len(of_type(session, "compaction")) == 100
    assert sizes[99] - sizes[79] < 1.15 * (sizes[79] - sizes[59])


@pytest.mark.slow
def test_an_unwritable_folder_stops_before_any_work(project, server):
    project.put("file", "")
    done = project.set(context_compact={"transcript_dir": "work/file/logs"}).cli("-p", "Go.")
    assert done.returncode == 1
    assert "cannot write the transcript" in done.stderr
    assert "Traceback" not in done.stderr
    assert not server.attempts


@pytest.mark.slow
def test_a_full_disk_stops_before_an_unrecorded_call_runs(project, server):
    server.steps = [Step("x" * 40_000, [("bash", {"command": "touch ran"})])]
    done = subprocess.run(
        project.command("--yes", "-p", "Go."),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        input="",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert os.strerror(errno.EFBIG) in done.stderr
    assert "Traceback" not in done.stderr
    assert not (project.root / "ran").exists()


async def test_the_key_reaches_neither_model_nor_transcript_nor_screen(project, server, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    monkeypatch.setenv("GROQ_API_KEY", "gsk_another_providers_key_1")
    heard = []
    steps = [
        call("bash", command="env; env | base64"),
        call("read_file", path=str(project.file)),
        call("bash", command=f"cat {project.file}; echo; sleep .3"),
    ]
    async with project.session() as session:
        session.journal.listeners.append(heard.append)
        await project.turn(
            session,
            *steps,
            Step(calls=[("glob", {"pattern": "*"})], faults=[(500, f"bad {KEY}", {"Retry-After": 0})]),
            say=f"Mine is {KEY}",
        )
    assert "[redacted key]" in server.last.results[1]
    assert "GROQ" not in server.last.results[0]
    assert KEY not in server.last.text + session.path.read_text() + repr(heard)
    assert server.last.headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (b'{"format": 5}\n', "newer format 5"),
        (b"hello\n", "not a Pleat transcript"),
        (b"", "not a Pleat"),
        (b"\xff\x00", "not a Pleat"),
    ],
)
def test_a_file_that_cannot_be_opened_says_why(tmp_path, content, told):
    (file := tmp_path / "file.jsonl").write_bytes(content)
    with pytest.raises(UsageError, match=told):
        storage.read(file)


def test_a_line_past_the_limit_is_refused(tmp_path):
    with (file := tmp_path / "file.jsonl").open("wb") as big:
        big.truncate(1 << 30)
    with pytest.raises(UsageError, match=r"file\.jsonl .*limit.* 64 MB"):
        storage.read(file)


def test_a_locked_transcript_is_freed_when_closed(tmp_path):
    first = storage.Transcript.create(tmp_path)
    with pytest.raises(TranscriptError):
        storage.Transcript(first.path)
    first.close()
    storage.Transcript(first.path).close()


FORMAT_1 = ROOT / "tests/data/format-1.jsonl"


@pytest.mark.parametrize("saved", [lambda data: data, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")])
@pytest.mark.parametrize("released", sorted(FORMAT_1.parent.glob("format-*.jsonl")))
def test_a_released_format_opens_whole(tmp_path, saved, released):
    """Every later release must keep this test, and its data files unchanged."""
    (file := tmp_path / "旧 session.jsonl").write_bytes(saved(released.read_bytes()))
    read, damaged = storage.read(file)
    stored = [json.loads(line) for line in released.read_text().splitlines()]
    assert not damaged
    assert [json.loads(storage.encode(event)) for event in read] == stored
    sent = [json.loads(line)["messages"] for line in printing.render_requests(read)]
    assert sent == json.loads(released.with_suffix(".requests.json").read_text())


def test_the_format_1_file_has_every_kind_of_event_of_its_time():
    kinds = set(typing.get_args(typing.get_args(events.AnyEvent)[0]))
    assert {type(event) for event in storage.read(FORMAT_1)[0]} == kinds - {
        events.Description,
        events.ModelChosen,
        events.PullRequest,
        events.Checkpoint,
        events.Snapshot,
        events.CheckRun,
        events.Evidence,
        events.Reminder,
        events.Goal,
        events.GoalReport,
        events.Findings,
        events.Merge,
        events.ReadySummary,
        events.Abridgement,
        events.OpenQuestion,
        events.QuestionClosed,
    }
