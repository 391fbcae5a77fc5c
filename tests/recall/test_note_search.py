from helpers import of_type
from pleat.compaction.recall import note_search
from pleat.errors import PleatError
from server import Step, call

NOTES = {
    f"/memories/factual/{name}.md": f"About {name}." for name in ("alpha", "beta", "delta", "gamma", "kappa", "omega")
}


async def test_the_fast_model_chooses_from_an_index_and_words_fill_the_rest(project, server):
    project.set(llm={"fast_model": "other"})
    server.routes["Query: gamma"] = [Step("2, 99")]
    async with project.session() as session:
        for name, text in NOTES.items():
            session._runtime.notes.write(name, text)
        await project.turn(session, call("recall", query="gamma"))
    assert [line.split(":")[0] for line in server.last.results[0].split("\n")] == [
        "/memories/factual/beta.md",
        "/memories/factual/gamma.md",
    ]
    assert server.requests[1].body["model"] == "other"
    assert of_type(session, "spend")


async def test_a_model_that_fails_leaves_the_search_by_words():
    async def consult(system, question):
        raise PleatError("The server is down.")

    assert await note_search.find(NOTES, "kappa", consult) == ["/memories/factual/kappa.md"]
