"""Several edits at once, syntax errors, notebooks, PDFs and long lines."""

import json
import re
import unicodedata

import pytest

from helpers import lines_with
from pleat_tools.editing.syntax_errors import find_new_error
from server import call


def edits(path, *pairs):
    return call("edit_file", path=path, edits=[{"old_text": old, "new_text": new} for old, new in pairs])


async def test_a_list_of_edits_is_applied_in_order_all_or_none(project):
    file = project.put("a.txt", "one\r\ntwo\r\nthree\r\n")
    failed, both, neither, done = await project.run(
        edits("a.txt", ("one", "1"), ("four", "4"), ("e", "E"), ("five", "5")),
        call("edit_file", path="a.txt", old_text="one", new_text="1", edits=[{"old_text": "two", "new_text": "2"}]),
        call("edit_file", path="a.txt", old_text="one"),
        edits("a.txt", ("one\ntwo", "1\n2"), ("2\nthree", "2\n3")),
    )
    assert "None of the 4 edits" in failed
    assert [f"Edit {n}:" in failed for n in range(1, 5)] == [
        False,
        True,
        True,
        True,
    ]
    assert "either edits" in both
    assert "either edits" in neither
    assert done == "Changed a.txt (+3 −3)."
    assert file.read_bytes() == b"1\r\n2\r\n3\r\n"


@pytest.mark.parametrize(
    ("name", "sound"),
    [
        ("a.ts", "function f(a: number): void { g(<string>a); }"),
        ("a.tsx", "const f = (a: number) => <b>{g(a)}</b>;"),
        ("a.js", "const f = async () => { await g(a?.b); };"),
        ("a.go", "package a\nfunc f[T any](a T) { g(a) }"),
        ("a.rs", "fn f(a: &str) { let Some(b) = g(a) else { return }; }"),
        ("A.java", "record A(int a) { void f() { g(a); } }"),
        ("a.c", "#include <a.h>\nint f(int a) { return g(a); }"),
        ("a.cpp", "template <class T> auto f(T a) { return g(a); }"),
    ],
)
async def test_a_syntax_error_is_said_only_if_it_is_new(project, name, sound):
    path, good, bad = project.root / name, f"{sound}\n".encode(), f"{sound}\n".replace("g(", "g((").encode()
    assert not find_new_error(path, None, good)
    assert not find_new_error(path, bad, b"// moved down\n" + bad)
    assert find_new_error(path, good, bad).startswith("near line")
    if name == "a.ts":
        assert "syntax error" in (await project.run(call("write_file", path=name, content=bad.decode())))[0]


async def test_a_notebook_is_read_and_edited_as_cells(project):
    plot = {"output_type": "display_data", "data": {"image/png": "QUJD" * 50_000, "text/plain": ["<Figure>"]}}
    printed = {"output_type": "stream", "name": "stdout", "text": ["42\n"]}
    cells = [
        {"cell_type": "code", "execution_count": n, "id": f"c{n}", "metadata": {"tags": ["é"]}, "outputs": [output]}
        | {"source": source}
        for n, (source, output) in enumerate([(["a = 1\n", 'plot("a")'], plot), ("print(a * 42)\n", printed)])
    ]
    file = project.put("a.ipynb", json.dumps({"cells": cells, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n")
    shown, refused, _ = await project.run(
        call("read_file", path="a.ipynb"),
        edits("a.ipynb", ("| 42", "| 43")),
        edits("a.ipynb", ("a * 42", "a * 2"), ("[cell 2: code]", "[cell: markdown]\n# Twice\n[cell 2: code]")),
    )
    assert 'a = 1\nplot("a")\n[output]\n| <Figure>\n| [image/png]\n[cell 2: code]' in shown
    assert len(shown) < 300
    first, new, last = json.loads(file.read_text())["cells"]
    assert "changes no cell" in refused
    assert first == cells[0]
    assert file.read_text().startswith('{\n "cells"')
    assert (new["cell_type"], new["source"], len(new["id"])) == ("markdown", ["# Twice"], 8)
    assert last == cells[1] | {"source": ["print(a * 2)\n"], "outputs": [], "execution_count": None}


async def test_a_notebook_can_be_written_as_it_was_shown_and_renumbered(project):
    printed = {"output_type": "stream", "name": "stdout", "text": ["word " * 1000]}
    cell = {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": [printed], "source": ["show()"]}
    file = project.put("a.ipynb", json.dumps({"cells": [cell], "nbformat": 4}, indent=1))
    cells = "[cell 1: markdown]\n# New\n[cell 2: code]\nshow()\n"
    shown, _ = await project.run(call("read_file", path="a.ipynb"), call("write_file", path="a.ipynb", content=cells))
    first, second = json.loads(file.read_text())["cells"]
    assert (first["source"], second) == (["# New"], cell)
    assert "| word word" in shown


async def test_a_cell_that_is_edited_to_match_another_leaves_that_one_alone(project):
    cell = {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": []}
    cells = [cell | {"id": "a", "source": ["head(3)"]}, cell | {"id": "b", "source": ["head()"]}]
    file = project.put("a.ipynb", json.dumps({"cells": cells, "nbformat": 4}, indent=1))
    await project.run(edits("a.ipynb", ("head(3)", "head()")))
    first, second = json.loads(file.read_text())["cells"]
    assert (first["id"], first["execution_count"], second) == ("a", None, cells[1])


async def test_grep_cuts_neither_a_long_key_nor_a_match_in_chinese(project):
    key = "sk-proj-" + "aB3" * 52
    project.put("a.js", f"{'x; ' * 200}{key}; {'y; ' * 20}needle\n{'文' * 400}needle{'文' * 400}\n")
    first, second = (await project.run(call("grep", pattern="needle")))[0].split("\n")
    assert "aB3" not in first
    assert "文needle文" in second


def pdf(*pages):
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for drawn in (f"BT /F 12 Tf ({text}) Tj ET" for text in pages):
        objects.append(f"<</Type/Page/Parent 2 0 R/Resources{font}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawn)}>>\nstream\n{drawn}\nendstream")
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for n, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{n} 0 obj\n{each}\nendobj\n"
    return f"{body}{table}trailer\n<</Root 1 0 R/Size {len(objects) + 1}>>\nstartxref\n{len(body)}\n%%EOF\n"


async def test_a_pdf_is_read_by_page(project, capfd):
    project.put("a.pdf", pdf("First", "Second", "Third"))
    project.put("cut.pdf", pdf("First")[:200])
    second, past, cut = await project.run(
        call("read_file", path="a.pdf", offset=2, limit=1),
        call("read_file", path="a.pdf", offset=9),
        call("read_file", path="cut.pdf"),
    )
    assert re.fullmatch(r"\[page 2\]\nSecond\n\[pages 2–2 of 3\b.*offset=3\]", second)
    assert "has 3 pages" in past
    assert "cannot be read" in cut
    assert not capfd.readouterr().err


async def test_a_match_deep_in_a_line_a_decomposed_name_and_a_lines_number(project):
    project.put("long.js", f"short needle\n{'é filler ' * 400}needle(1){' filler' * 400}\nafter\n")
    project.put(unicodedata.normalize("NFD", "été/résumé.txt"), "a\nb\nc\n")
    found, numbered = await project.run(
        call("grep", pattern="needle", context=1), call("read_file", path="été/résumé.txt", offset=2, numbered=True)
    )
    first, second, third = found.split("\n")
    assert (first, third) == ("long.js:1:short needle", "long.js-3-after")
    assert second.startswith("long.js:2:… ")
    assert "needle(1)" in second
    assert len(second) < 450
    assert numbered.startswith("2\tb\n3\tc")


@pytest.mark.parametrize("word", ["output", "code", "cell", "|", "notebook"])
async def test_a_replacement_in_a_notebook_changes_only_source(project, word):
    printed = [{"output_type": "stream", "name": "stdout", "text": [f"{word}: 7\n"]}]
    cells = [
        {"cell_type": "code", "metadata": {}, "source": [source], "outputs": printed, "execution_count": 1}
        for source in (f"x = '{word}'", "print(x)")
    ]
    file = project.put("a.ipynb", json.dumps({"cells": cells, "nbformat": 4, "nbformat_minor": 4, "metadata": {}}))
    everywhere = call("edit_file", path="a.ipynb", old_text=word, new_text="result", replace_all=True)
    _, again = await project.run(everywhere, everywhere)
    first, second = json.loads(file.read_text())["cells"]
    assert (first["source"], second) == (["x = 'result'"], cells[1])
    assert "in no cell's source" in again


async def test_a_file_that_is_not_utf_8_is_said_to_be_so_and_remarks_are_never_written(project):
    project.put("old.txt", "日本語\nです\n".encode("shift_jis"))
    project.put("new.txt", "\ufffd\nis a character\n")
    old, new = await project.run(call("read_file", path="old.txt"), call("read_file", path="new.txt", limit=1))
    assert "not UTF-8" in old
    assert "not UTF-8" not in new
    for told in await project.run(*(call("write_file", path="copy.txt", content=text) for text in (old, new))):
        assert lines_with(told, "Error:", "remark", "read_file")
    assert not (project.root / "copy.txt").exists()
