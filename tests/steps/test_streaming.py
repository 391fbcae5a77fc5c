from pleat.context.journal import Journal
from pleat.masking.secrets import Secrets
from pleat.transcript.live import Delta
from pleat.turns.requests.streaming import WholeWords
from server import Step

TOKEN = "zq81hf7Kd02mxPq77abc"


def test_a_secret_is_masked_wherever_the_stream_splits_it():
    text = f"它是{TOKEN}, or {TOKEN}"
    for size in range(1, len(text)):
        sent, journal = [], Journal(secrets=Secrets([TOKEN]))
        journal.listeners.append(sent.append)
        stream = WholeWords(journal.emit)
        for start in range(0, len(text), size):
            stream.add(Delta(text[start : start + size]))
        stream.flush()
        assert "".join(delta.text for delta in sent) == "它是[redacted key], or [redacted key]"


async def test_stream_json_shows_no_secret_that_the_model_writes(project, server, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", TOKEN)
    server.steps = [Step(f"It is {TOKEN} today")]
    printed = (await project.invoke("--stream-json", "-p", "Go.")).stdout
    assert '"delta"' in printed
    assert TOKEN[:8] not in printed
    assert TOKEN[-8:] not in printed
