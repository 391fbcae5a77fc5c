"""How often the right note, of 100, is among recall's first five.

python benchmarks/notes.py
"""

from pathlib import Path

from pleat.recall import embeddings

for file in sorted((Path(__file__).parents[1] / "tests/data").glob("notes-*.tsv")):
    rows = [line.split("\t") for line in file.read_text().splitlines()[1:]]
    notes = {f"/memories/{name}": text for name, text, _ in rows}
    found = sum(f"/memories/{name}" in embeddings.best_notes(notes, question, 5) for name, _, question in rows)
    print(f"{file.stem}: {found} of {len(rows)}")
