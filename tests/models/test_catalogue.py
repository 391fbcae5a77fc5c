import pytest

from pleat.config.schema import Llm
from pleat.models import catalogue


@pytest.mark.parametrize(
    ("provider", "path", "page"),
    [
        (
            "openrouter",
            "/v1/models",
            {
                "data": [
                    {"id": "x", "context_length": 1},
                    {"id": "m", "context_length": 99_999, "top_provider": {"context_length": 24_000}},
                ]
            },
        ),
        ("vllm", "/v1/models", {"data": [{"id": "m", "max_model_len": 24_000}]}),
        ("openai", "/v1/models", {"data": [{"id": "m", "max_model_len": 24_000}]}),
        ("mistral", "/v1/models", {"data": [{"id": "m", "max_context_length": 24_000}]}),
        ("groq", "/v1/models", {"data": [{"id": "m", "context_window": 24_000}]}),
        ("anthropic", "/v1/models", {"data": [{"id": "m", "max_input_tokens": 24_000}]}),
        ("llama.cpp", "/v1/models", {"data": [{"id": "file.gguf", "meta": {"n_ctx": 24_000}}]}),
        ("openai-compatible", "/props", {"default_generation_settings": {"n_ctx": 24_000}}),
        ("ollama", "/api/ps", {"models": [{"name": "m:latest", "context_length": 24_000}]}),
        (
            "lm-studio",
            "/api/v1/models",
            {
                "models": [
                    {
                        "key": "m",
                        "max_context_length": 99_999,
                        "loaded_instances": [{"config": {"context_length": 24_000}}],
                    }
                ]
            },
        ),
    ],
)
async def test_the_window_comes_from_the_server(server, provider, path, page):
    server.pages[path] = page
    facts = await catalogue.info(Llm(provider=provider, base_url=server.url, model="m"))
    assert (facts.window, facts.source) == (24_000, "server")


async def test_the_catalogue_gives_windows_and_prices_and_an_unknown_model_has_none(server):
    known = await catalogue.info(Llm(provider="anthropic", base_url=server.url, model="claude-haiku-4-5"))
    assert (known.window, known.source) == (200_000, "catalogue")
    assert known.prices.model_dump(exclude_defaults=True) == pytest.approx(
        {"input": 1, "cached": 0.1, "written": 1.25, "output": 5}
    )
    unknown = await catalogue.info(Llm(provider="openai-compatible", base_url=server.url, model="scripted"))
    assert (unknown.prices, unknown.source) == (None, "default")


async def test_a_learnt_window_is_forgotten_when_the_server_states_another(server):
    llm = Llm(provider="vllm", base_url=server.url, model="m")
    server.pages["/v1/models"] = {"data": [{"id": "m", "max_model_len": 50_000}]}
    catalogue.learn_window(llm, 50_000, 9000)
    assert (await catalogue.info(llm)).window == 9000
    server.pages["/v1/models"]["data"][0]["max_model_len"] = 60_000
    assert (await catalogue.info(llm)).window == 60_000
