"""How often the right note, of 100, is among recall's first five.

python benchmarks/notes.py [--settings FILE] [--words] [SET...]

It asks the fast model of your settings once for each question. With --words it searches by words alone.
"""

import argparse
import asyncio
import random
from pathlib import Path

from pleat.compaction.recall import note_search
from pleat.config import loading
from pleat.context.messages import Message, Request
from pleat.models.client import ApiModel
from pleat.transcript.events import Setup

SETS = Path(__file__).with_suffix("")


async def main() -> None:
    """Print for each set of notes how many of its questions found their note."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--settings", type=Path)
    parser.add_argument("--words", action="store_true")
    parser.add_argument("sets", nargs="*", default=[file.stem for file in sorted(SETS.glob("*.tsv"))])
    given = parser.parse_args()
    llm = loading.load(given.settings).settings.llm
    model = ApiModel(llm)

    async def consult(system: str, question: str) -> str:
        if given.words:
            return ""
        setup = Setup(model=llm.fast_model or llm.model, provider=llm.provider, system=system)
        return (await model.ask(Request(setup, [Message("user", question)]), lambda event: None)).text

    for name in given.sets:
        rows = [line.split("\t") for line in (SETS / f"{name}.tsv").read_text().splitlines()[1:]]
        random.Random(0).shuffle(rows)
        notes = {f"/memories/{path}": text for path, text, _ in rows}
        found = [f"/memories/{path}" in await note_search.find(notes, question, consult) for path, _, question in rows]
        print(f"{name}: {sum(found)} of {len(rows)}")
    await model.close()


asyncio.run(main())
