import asyncio
import os
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from helpers import git, lines_with
from pleat.transcript.answers import decline_unasked
from pleat_tools.editing.replacing import replace_text
from pleat_tools.support import diffs, files
from pleat_tools.support.values import Value
from pleat_tools.tool import Output, Tool, ToolError
from server import Step, call


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\r\none\r\ntwo\r\nz\r\n", b"a\r\none\r\n2\r\n3\r\nz\r\n"),
        (b"a\none\r\ntwo\nz\r\n", b"a\none\r\n2\r\n3\nz\r\n"),
        (b"\xef\xbb\xbfone\ntwo", b"\xef\xbb\xbfone\n2\n3"),
        (b"\tcaf\xe9\n\tone\ntwo\t\n", b"\tcaf\xe9\n\tone\n2\n3\t\n"),
        ("汉字".encode("gbk") + b"\none\ntwo\n", "汉字".encode("gbk") + b"\none\n2\n3\n"),
    ],
)
async def test_an_edit_changes_no_other_byte(project, before, after):
    file = project.put("a.txt", before)
    await project.run(call("edit_file", path="a.txt", old_text="one\ntwo", new_text="one\n2\n3"))
    assert file.read_bytes() == after


LINES = st.lists(st.text("ab \t$\\.", max_size=4), min_size=1, max_size=4)


@settings(max_examples=300)
@given(
    st.binary(max_size=40),
    LINES,
    LINES,
    st.lists(st.sampled_from([b"\n", b"\r\n"]), min_size=4, max_size=4),
    st.binary(max_size=40),
)
def test_an_edit_of_any_bytes_changes_only_what_it_names(head, old, new, ends, tail):
    old, new = [f"<{old[0]}", *old[1:], ">"], [*new, "!"]
    middle = b"".join(line.encode() + end for line, end in zip(old[:-1], ends, strict=False)) + b">"
    assume(b"<" not in head + tail)
    edited, _ = replace_text(head + middle + tail, "\n".join(old), "\n".join(new))
    assert edited.startswith(head)
    assert edited.endswith(tail)
    assert re.split(rb"\r?\n", edited[len(head) : len(edited) - len(tail)]) == [line.encode() for line in new]
    assert replace_text(head + middle + tail, "\n".join(old), "\n".join(old))[0] == head + middle + tail


def test_two_encodings_are_never_mixed():
    with pytest.raises(ToolError, match="not UTF-8"):
        replace_text(b"caf\xe9 one", "one", "né")


async def test_write_file_keeps_crlf_and_a_bom(project):
    file = project.put("a.txt", b"\xef\xbb\xbfold\r\n")
    read, _ = await project.run(call("read_file", path="a.txt"), call("write_file", path="a.txt", content="a\nb\n"))
    assert read == "old"
    assert file.read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n"


async def test_modes_and_links_survive(project):
    script, twin = project.put("run.sh", "one"), project.put("twin", "one")
    script.chmod(0o750)
    (project.root / "soft").symlink_to("run.sh")
    os.link(twin, project.root / "hard")
    await project.run(*(call("edit_file", path=name, old_text="one", new_text="2") for name in ("soft", "hard")))
    assert (project.root / "soft").is_symlink()
    assert script.stat().st_mode & 0o777 == 0o750
    assert script.read_text() == twin.read_text() == "2"
    assert sorted(path.name for path in project.root.iterdir()) == ["hard", "run.sh", "soft", "twin"]


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    (file := tmp_path / "kept").write_text("old")
    with pytest.raises(TypeError):
        files.save(file, "not bytes")
    assert file.read_text() == "old"
    assert not list(tmp_path.glob(".pleat*"))


async def test_the_users_save_stops_a_write_but_not_an_edit_even_after_a_resume(project, server):
    file = project.put("a.txt", "one\ntwo\n")
    async with project.session() as session:
        await project.turn(session, call("read_file", path="a.txt"))
    file.write_text("one\ntwo\nmine\n")
    write = call("write_file", path="a.txt", content="new")
    async with project.session(session.path) as session:
        await project.turn(session, write, call("edit_file", path="a.txt", old_text="one", new_text="1"), write)
        assert ["changed since" in result for result in server.last.results[1:]] == [True, False, True]
        assert file.read_text() == "1\ntwo\nmine\n"
        await project.turn(session, call("read_file", path="a.txt"), write, write)
    assert file.read_text() == "new"
    assert "Refused" not in server.last.results[-1]


async def test_an_edit_never_guesses(project):
    text = "".join(f"filler_{n} = {n}\n" for n in range(50)) + "def total(cart):\n    return sum(cart)\naaa\n"
    file = project.put("a.py", text)
    twice, overlapping, absent, everywhere = await project.run(
        call("edit_file", path="a.py", old_text="cart)", new_text="x"),
        call("edit_file", path="a.py", old_text="aa", new_text="x"),
        call("edit_file", path="a.py", old_text="def total(items):\n    return sum(items)", new_text="x"),
        call("edit_file", path="a.py", old_text="cart", new_text="bag", replace_all=True),
    )
    assert "line 51: def total" in twice
    assert "line 52" in twice
    assert "more than once" in overlapping
    assert "def total(cart):\n    return sum(cart)" in absent
    assert "filler_3 " not in absent
    assert "+2 −2" in everywhere
    assert file.read_text() == text.replace("cart", "bag")


@pytest.mark.parametrize(
    ("name", "good", "where"),
    [("a.py", "x = 1\ny = 22\n", "line 2"), ("a.json", "[1,\n22]", "line 2"), ("a.toml", "x = 1\ny = 22\n", "line 2")],
)
async def test_an_edit_that_breaks_the_syntax_says_where(project, name, good, where):
    project.put(name, good)
    (result,) = await project.run(call("edit_file", path=name, old_text="22", new_text="2 2"))
    assert "syntax error" in result
    assert where in result


async def test_files_that_are_not_text_get_a_short_answer(project):
    project.put("a.bin", b"\x7fELF\0\0")
    os.mkfifo(project.root / "pipe")
    with project.put("big.log", "").open("r+b") as big:
        big.write(b"a line of the log\n" * 5000)
        big.truncate(2 << 30)
    reads = [call("read_file", path=name, limit=3, offset=2) for name in ("a.bin", "pipe", "big.log", ".", "missing")]
    writes = [
        call("edit_file", path="big.log", old_text="a", new_text="b"),
        call("write_file", path="pipe", content=""),
    ]
    told = [
        "binary",
        "not a regular file",
        r"\[lines 2–4 .*2,048 MB.*offset=5\]",
        "a folder",
        "No such file",
        "limit of 20 MB",
        "not a regular",
    ]
    for result, text in zip(await project.run(*reads, *writes), told, strict=True):
        assert re.search(text, result)
        assert len(result) < 300


async def test_ranges(project):
    project.put("a", "1\n2\n3\n4")
    ranges = [{"offset": 2, "limit": 2}, {"offset": 4}, {"limit": 4}, {"offset": 9}]
    middle, end, whole, past = await project.run(*(call("read_file", path="a", **given) for given in ranges))
    assert re.fullmatch(r"2\n3\n\[lines 2–3 of 4\b.*offset=4\]", middle)
    assert (end, whole) == ("4\n[lines 4–4 of 4]", "1\n2\n3\n4")
    assert lines_with(past, "Error: a", "ends", "line 9") == [past]


@pytest.mark.parametrize(
    "path", ["../out.txt", "link/out.txt", ".git/hooks/pre-commit", "sub/.GIT/config", "~/out.txt"]
)
async def test_what_leads_out_is_outside(project, path):
    (project.root / "link").symlink_to("..")
    results = await project.run(
        call("write_file", path=path, content="x"), call("read_file", path=path), ask=decline_unasked
    )
    assert all("Refused" in result for result in results)
    assert not (project.root / os.path.expanduser(path)).exists()  # noqa: PTH111


async def test_search_respects_ignore_files_and_says_when_it_was_cut(project):
    git(project.root, "init")
    for name in ("src/a.py", "src/deep/b.ts", "build/c.py", ".github/d.py"):
        project.put(name, "one\n\tneedle here\n")
    project.put(".gitignore", "build/\n")
    project.put("many.txt", "straw\n" * 400)
    calls = [
        ("grep", {"pattern": "needle", "glob": "*.py"}),
        ("grep", {"pattern": "needle", "path": "src/a.py", "context": 1}),
        ("glob", {"pattern": "**/*.{py,ts}"}),
        ("glob", {"pattern": "src/*.py"}),
        ("grep", {"pattern": "straw"}),
        ("grep", {"pattern": "("}),
        ("grep", {"pattern": "--version"}),
    ]
    found, around, every, shallow, cut, bad, dashed = await project.run(Step(calls=calls))
    assert found == ".github/d.py:2:\tneedle here\nsrc/a.py:2:\tneedle here"
    assert around == "src/a.py-1-one\nsrc/a.py:2:\tneedle here"
    assert (every, shallow) == (".github/d.py\nsrc/a.py\nsrc/deep/b.ts", "src/a.py")
    assert "300 of 400 lines" in cut
    assert "regex parse error" in bad
    assert dashed.startswith("Nothing found.\n[Ignored files")


async def test_reads_of_one_step_run_side_by_side_and_keep_their_order(project, server):
    both = asyncio.Barrier(2)

    class Meet(Tool):
        """Wait for the other call."""

        tool_name, parallel = "meet", True
        word: str

        async def run(self, env):
            await asyncio.wait_for(both.wait(), 5)
            await asyncio.sleep(0.05 * (self.word == "first"))
            return Output(text=self.word)

    calls = [
        ("meet", {"word": "first"}),
        ("meet", {"word": "second"}),
        ("write_file", {"path": "a", "content": "new"}),
        ("read_file", {"path": "a"}),
    ]
    async with project.session(tools=[Meet]) as session:
        await project.turn(session, Step(calls=calls))
    assert server.last.results == ["first", "second", "Created a (+1 −0).", "new"]


async def test_a_file_that_is_not_utf8_is_never_damaged_and_a_false_picture_is_never_sent(project, server):
    file = project.put("a.txt", data := "a|b 東".encode("gbk"))
    project.put("b.png", "version 1 of a pointer")
    _, *refused, picture = await project.run(
        call("read_file", path="a.txt"),
        call("write_file", path="a.txt", content="a,b \ufffd|"),
        call("edit_file", path="a.txt", old_text="|", new_text=",", replace_all=True),
        call("read_file", path="b.png"),
    )
    assert all("not UTF-8" in result for result in refused)
    assert file.read_bytes() == data
    assert picture == "version 1 of a pointer"
    assert "image_url" not in str(server.last.body)


def test_diffs_of_long_files_count_and_number_their_lines():
    old = b"".join(b"%d\n" % n for n in range(1, 9001))
    assert diffs.unified_diff(old, old.replace(b"\n5000\n", b"\nx\n")).startswith("@@ -4998,5 +4998,5 @@\n 4998\n")
    assert diffs.summarize_diff(diffs.unified_diff(old, old.replace(b"0\n", b"x\n"))) == "+900 −900"
    far_apart = diffs.unified_diff(old, old.replace(b"\n10\n", b"\nx\ny\n").replace(b"\n8000\n", b"\n"))
    assert diffs.summarize_diff(far_apart) == "+2 −2"
    assert "@@ -7998,5 +7999,4 @@" in far_apart


@pytest.mark.parametrize(
    ("step", "names"),
    [
        (call("bash", command="rm *.txt", workdir="build"), "command, timeout, outside"),
        (call("grep", pattern="x", include="*.py"), "pattern, path, glob, context"),
        (call("todo", items=[{"id": "1", "text": "a", "state": "done"}]), "items.0.state"),
        (call("memory", command="view", file_text="x"), "does not take file_text"),
    ],
)
async def test_an_unknown_argument_is_refused_with_the_right_names(project, step, names):
    file = project.put("a.txt", "x")
    (result,) = await project.run(step)
    assert result.startswith("Error")
    assert names in result
    assert file.exists()


async def test_no_unread_file_is_replaced(project):
    file = project.put("conf.txt", "root\nsecond")
    project.put("web/conf.txt", "web")
    write = call("write_file", path="conf.txt", content="new")
    edit = call("edit_file", path="conf.txt", old_text="second", new_text="2")
    moved, first, _, second = await project.run(call("bash", command="cd web && cat conf.txt"), write, edit, write)
    assert lines_with(moved, "paths", "workspace")
    assert file.read_text() == "root\n2"
    assert all(f"of {file}. Read it" in result for result in (first, second))


async def test_a_file_must_be_seen_whole_but_may_be_seen_in_parts(project):
    file = project.put("a", "".join(f"line {n}\n" for n in range(9)))
    write = call("write_file", path="a", content="new")
    results = await project.run(
        call("read_file", path="a", limit=3), write, call("bash", command="cat -n a | tail -6"), write
    )
    assert "not seen 6 lines" in results[1]
    assert file.read_text() == "new"


async def test_a_file_that_was_attached_printed_or_made_by_a_command_has_been_seen(project):
    files = [project.put(name, f"text of {name}\n") for name in "abc"] + [project.root / "d"]
    look = call("bash", command="cat b c; cat > d <<E\nmade here\nE")
    async with project.session() as session:
        await project.turn(session, look, *(call("write_file", path=name, content="new") for name in "abcd"), say="@a")
    assert [file.read_text() for file in files] == ["new"] * 4


async def test_a_search_filters_before_any_cap(project):
    project.put("a.csv", "user,12345678\n" * 320_000)
    project.put("z.py", "user = 1\n")
    assert await project.run(call("grep", pattern="user", glob="*.py")) == ["z.py:1:user = 1"]


async def test_globs_as_models_write_them(project):
    for name in ("src/a.py", "tests/src/b.py", "c.txt"):
        project.put(name, "")
    found = await project.run(*(call("glob", pattern=pattern) for pattern in ("./src/*.py", "a.py,*.txt", "tests/")))
    assert found == ["src/a.py", "c.txt\nsrc/a.py", "tests/src/b.py"]


async def test_globs_take_brackets_and_never_freeze(project):
    project.put("app/[id]/page.tsx", "")
    project.put("a" * 200, "")
    patterns = ["app/[id]/*.tsx", r"app/\[id\]/*.tsx", "*a*a*a*a*a*a*a*a*b", "../*"]
    plain, escaped, slow, outside = await project.run(*(call("glob", pattern=pattern) for pattern in patterns))
    assert plain == escaped == "app/[id]/page.tsx"
    assert "Nothing found" in slow
    assert lines_with(outside, "Error:", "folder", "path")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
async def test_a_wide_encoding_is_read_edited_and_kept(project, encoding):
    file = project.put("a.txt", "\ufeffcafé\r\n汉字\r\n".encode(encoding))
    read, _ = await project.run(
        call("read_file", path="a.txt"), call("edit_file", path="a.txt", old_text="é", new_text="è")
    )
    assert read == "café\n汉字"
    assert file.read_bytes() == "\ufeffcafè\r\n汉字\r\n".encode(encoding)
    await project.run(call("read_file", path="a.txt"), call("write_file", path="a.txt", content="new\n"))
    assert file.read_bytes() == "\ufeffnew\r\n".encode(encoding)


async def test_a_name_that_differs_by_an_invisible_character_is_offered(project):
    project.put("shots/at 9.41\u202fAM.txt", "")
    (result,) = await project.run(call("read_file", path="shots/at 9.41 AM.txt"))
    assert r'spelt "at 9.41\u202fAM.txt"' in result


def test_a_tools_schema_has_no_dangling_reference():
    class Cat(Value):
        lives: int

    class Tree(Value):
        branches: "list[Tree]" = []  # noqa: RUF012

    class Flat(Tool):
        tool_name = "flat"
        pet: Cat | str | None
        named: dict[str, Cat]

    class Nested(Tool):
        tool_name = "nested"
        tree: Tree

    cat = {"properties": {"lives": {"type": "integer"}}, "required": ["lives"], "type": "object"}
    flat, nested = Flat.definition()["parameters"], Nested.definition()["parameters"]
    assert flat["properties"]["pet"]["anyOf"][0] == flat["properties"]["named"]["additionalProperties"] == cat
    assert set(re.findall(r"#/\$defs/(\w+)", str(nested))) == set(nested["$defs"]) == {"Tree"}
