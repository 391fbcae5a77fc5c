"""Finding notes by what they mean, with the `semantic` extra. Without it, they are found by their words alone."""

import functools
import importlib.util
from typing import Any

from pleat.recall import ranking

MODEL = "Xenova/all-MiniLM-L6-v2"  # 23 MB, Apache-2.0, fetched from Hugging Face at the first search
UNRELATED = 0.1  # a cosine below this is chance


def best_notes(notes: dict[str, str], query: str, most: int) -> list[str]:
    """Both orders count, each by the reciprocal of a note's place in it."""
    by_words = ranking.best(notes, query, len(notes))
    if not notes or not _model():
        return by_words[:most]
    asked = _vector(query)
    nearness = {name: float(asked @ _vector(f"{_topic(name)}. {text}")) for name, text in notes.items()}
    by_meaning = sorted((name for name in notes if nearness[name] > UNRELATED), key=lambda name: -nearness[name])
    scores = {name: 1 / (5 + place) for place, name in enumerate(by_meaning)}
    for place, name in enumerate(by_words):
        scores[name] = scores.get(name, 0) + 0.6 / (5 + place)
    return sorted(scores, key=lambda name: -scores[name])[:most]


def _topic(name: str) -> str:
    return name.rpartition("/")[2].removesuffix(".md").replace("-", " ")


@functools.cache
def _model() -> tuple[Any, Any] | None:
    if not all(map(importlib.util.find_spec, ("onnxruntime", "tokenizers"))):
        return None
    import huggingface_hub
    import onnxruntime
    import tokenizers
    from huggingface_hub.utils.tqdm import disable_progress_bars

    def fetch(file: str) -> str:
        cached = huggingface_hub.try_to_load_from_cache(MODEL, file)
        return cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(MODEL, file)

    disable_progress_bars()  # they would draw over the screen
    try:
        vocabulary, weights = fetch("tokenizer.json"), fetch("onnx/model_quantized.onnx")
    except Exception:  # offline; the hub's errors have no common class
        return None
    tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()
    return tokenizer, onnxruntime.InferenceSession(weights)


@functools.lru_cache(1024)
def _vector(text: str) -> Any:
    import numpy

    tokenizer, network = _model() or (None, None)
    assert tokenizer and network
    ids = numpy.array([tokenizer.encode(text).ids[:256]])
    given = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
    mean = network.run(None, given)[0][0].mean(0)
    return mean / numpy.linalg.norm(mean)
