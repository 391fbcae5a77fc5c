import re

import pytest

from helpers import code, of_type, slash
from pleat.config import paths
from server import Step, call

LOG = '购物车的总价应当包含税费\nraise QuotaExceeded_v2(a->b[0])\nsay "hi" AND NOT * 50%\n'


@pytest.fixture
async def session(project):
    project.put("log", code("filler", 90_000) + "\n" + LOG + code("more", 90_000))
    async with project.session() as session:
        await project.turn(
            session, call("bash", command="cat < log; rm log"), call("bash", command="true"), call("compact")
        )
        yield session


@pytest.mark.slow
@pytest.mark.parametrize(
    "query", ["总价应当", "税费", "otaExcee", "a->b[0]", '"hi" AND NOT *', "50%", "where was the quota exceeded?"]
)
async def test_search_finds_what_was_cut_and_compacted(project, server, session, query):
    assert "QuotaExceeded_v2(a" not in server.last.text
    await project.turn(session, call("recall", query=query))
    hit = server.last.results[-1].split("\n")[0]
    assert hit.startswith(f"#{of_type(session, 'result')[0].id} bash")
    assert len(hit) < 400
    assert any(line in hit for line in LOG.splitlines())


async def test_a_long_item_can_be_paged_to_its_last_character(session):
    result, text, offset = of_type(session, "result")[0], "", 0
    while offset is not None:
        page = (await session._agent.host.recall(result.id, "", offset)).partition("\n")[2]
        more = re.search(r"\n\[[\d,]+ more characters: recall\(id=\d+, offset=(\d+)\)\]$", page)
        text, offset = text + page[: more and more.start()], more and int(more[1])
    assert text == result.output.text


async def test_folded_arguments_come_back_and_a_wrong_id_is_explained(project, server):
    await project.run(
        call("write_file", path="a", content="line one\nline two"), call("recall", id="#3"), call("recall", id=999)
    )
    assert "line one\nline two" in server.last.results[1]
    assert "no text under #999" in server.last.results[2]


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"junk" * 999)])
async def test_the_index_is_rebuilt_from_the_transcript(project, server, damage):
    async with project.session() as session:
        await project.turn(session, call("bash", command="echo needle$((40+2))"), call("recall", query="needle42"))
    damage(next((paths.get_cache_folder() / "recall").iterdir()))
    async with project.session(session.path) as session:
        await project.turn(session, call("recall", query="needle42"))
    assert server.last.results[-1] == server.last.results[1]
    assert "needle42" in server.last.results[-1]


async def test_a_rare_identifier_in_folded_history_is_brought_up_unasked(project, server):
    project.put("a", "\n".join([*["plain words"] * 200, "set retry-budget-7 to nine", *["plain words"] * 200]))
    async with project.session() as session:
        await project.turn(
            session, call("bash", command="sort -r a"), *(call("bash", command="true") for _ in range(3))
        )
        await slash(session, "/compact")
        await project.turn(
            session, call("bash", command="echo 'Error: bad retry'-budget-7; false"), say="What of plainWords?"
        )
        assert "folded history" not in server.requests[-2].text
        assert "set retry-budget-7 to nine" in server.last.results[-1]
        await slash(session, "/rewind #" + str(of_type(session, "user")[-1].id))
        await project.turn(session, say="Why is retry-budget-7 so low?")
    assert re.search(r"#\d+ bash sort -r a: set retry-budget-7 to nine", server.last.messages[-1]["text"])


async def test_a_copied_placeholder_is_refused_unless_the_file_holds_it(project):
    mark = "[folded #12: read_file a.py, 9 lines]"
    project.put("a.py", "x = 1\n")
    project.put("doc.md", f"It looks like {mark}.\n")
    results = await project.run(
        call("write_file", path="new.py", content=mark),
        call("edit_file", path="a.py", old_text="x = 1", new_text=mark),
        call("edit_file", path="doc.md", old_text=f"like {mark}", new_text=f"so: {mark}"),
    )
    assert "recall" in results[0]
    assert "recall" in results[1]
    assert results[2].startswith("Changed")
    assert (project.root / "a.py").read_text() == "x = 1\n"


async def test_a_search_does_not_find_itself(project):
    both = Step("Looking for the zebra.", [("recall", {"query": "zebra"}), ("todo", {})])
    results = await project.run(both, call("recall", query="zebra"))
    assert results[0] == results[2] == "Nothing found."
