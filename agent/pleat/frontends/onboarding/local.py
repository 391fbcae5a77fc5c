"""`pleat --local`: fetch a model, and serve it with llama.cpp for as long as Pleat runs."""

import contextlib
import importlib.util
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from pleat.config import paths
from pleat.errors import PleatError, UsageError
from pleat.models.sign_in import browser
from pleat_tools.support.text import one_line

DEFAULT_MODEL = "Qwen/Qwen3-4B-GGUF/Qwen3-4B-Q4_K_M.gguf"
WINDOW = 16_384
START_SECONDS = 300
# The engine's input is a pipe that closes when Pleat ends, in whatever way. The watcher then stops the engine.
_TIED = 'exec 3<&0; { read -r _ <&3; kill -KILL 0; } & exec "$@" </dev/null'
_SERVE_WITH_BINDING = """
import signal, sys, xllamacpp
options = xllamacpp.CommonParams()
options.model.path, options.port, options.n_ctx = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
options.hostnames, options.n_parallel, options.use_jinja = ["127.0.0.1"], 1, True
options.offline, options.ui = True, False
server = xllamacpp.Server(options)
signal.pause()
"""


@contextlib.contextmanager
def serve_model(name: str | None, tell: Callable[[str], None]) -> Iterator[dict[str, str]]:
    """Run llama.cpp with the named model for the length of the block, and yield its `llm` settings."""
    program = shutil.which("llama-server")
    if not program and not importlib.util.find_spec("xllamacpp"):
        raise UsageError(
            "--local needs an engine. Put llama.cpp's llama-server on PATH, or install Pleat with its local extra: "
            "`uv tool install '.[local]'`. In a clone, `./run pleat --local` does that for you."
        )
    model = fetch(name or DEFAULT_MODEL, tell)
    port = str(browser.free_port())
    if program:
        command = [program, "-m", str(model), "--host", "127.0.0.1", "--port", port]
        command += ["-c", str(WINDOW), "-np", "1", "--jinja"]
    else:
        command = [sys.executable, "-I", "-c", _SERVE_WITH_BINDING, str(model), port, str(WINDOW)]
    paths.get_cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    log = paths.get_cache_folder() / "llama.log"
    tell(f"Starting {model.name}…")
    with (
        log.open("wb") as output,
        subprocess.Popen(
            ["sh", "-c", _TIED, "sh", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as engine,
    ):
        _await_health(f"http://127.0.0.1:{port}/health", engine, log)
        yield {"provider": "llama.cpp", "base_url": f"http://127.0.0.1:{port}/v1", "model": model.stem}


def fetch(name: str, tell: Callable[[str], None]) -> Path:
    """Return the path of a model's file, downloading it if need be.

    `name` is a GGUF file here, `OWNER/REPOSITORY/FILE` on Hugging Face, or `OWNER/REPOSITORY` for its Q4_K_M.
    """
    if (path := Path(name).expanduser()).is_file():
        return path.resolve()
    owner, _, rest = name.replace(":", "/", 1).partition("/")
    repository, _, file = rest.partition("/")
    if not owner or not repository or owner in (".", "..", "~") or repository.endswith(".gguf"):
        raise UsageError(f"{name} is neither a file nor OWNER/REPOSITORY[/FILE] on Hugging Face.")
    import huggingface_hub as hub

    repository = f"{owner}/{repository}"
    try:
        if not file:
            file = _choose_gguf(hub.list_repo_files(repository))
        if isinstance(cached := hub.try_to_load_from_cache(repository, file), str):
            return Path(cached)
        size = hub.get_hf_file_metadata(hub.hf_hub_url(repository, file)).size or 0
        tell(f"Downloading {file} from {repository}: {size / 1e6:,.0f} MB, once. Ctrl+C stops it.")
        return Path(hub.hf_hub_download(repository, file))
    except Exception as error:  # the hub's errors have no common class
        raise PleatError(f"Cannot download {name}: {one_line(str(error), 200)}") from error


def _choose_gguf(files: list[str]) -> str:
    """Return the Q4_K_M model among a repository's files, or else its first model."""
    models = sorted(file for file in files if file.endswith(".gguf") and "mmproj" not in file)
    if not models:
        raise LookupError("it holds no GGUF file")
    return next((file for file in models if "q4_k_m" in file.lower()), models[0])


def _await_health(address: str, engine: "subprocess.Popen[bytes]", log: Path) -> None:
    """Wait until the engine answers at `address`. Raise PleatError if it exits or takes too long."""
    import httpx2

    deadline = time.monotonic() + START_SECONDS
    with httpx2.Client(trust_env=False) as client:
        while engine.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx2.HTTPError):
                if client.get(address).is_success:
                    return
            time.sleep(0.1)
    raise PleatError(f"llama.cpp did not start. Is the file a GGUF model that fits in memory? Its log is {log}.")
