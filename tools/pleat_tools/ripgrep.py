"""Running ripgrep for the two search tools."""

import asyncio
import re
import shutil
import sysconfig

from pleat_tools.output import OUTPUT_CAP, clean, plural
from pleat_tools.tool import Access, Env, Output, ToolError
from pleat_tools.workspace import within

SECONDS = 60


def program() -> str | None:
    return shutil.which("rg") or shutil.which("rg", path=sysconfig.get_path("scripts"))


async def search(env: Env, where: str, options: list[str]) -> tuple[list[str], bool]:
    """The lines that ripgrep prints for a path, and whether they are all of them."""
    workspace, path = env.workspace, env.workspace.resolve(where)
    await env.allow(Access("read", str(path)))
    if not (rg := program()):
        raise ToolError("ripgrep is not installed.")
    if not path.is_dir() and not path.is_file():
        raise ToolError(f"{where} is not a file or a folder.")
    folder = workspace.root if within(path, workspace.root) else path if path.is_dir() else path.parent
    hidden = [str(secret.relative_to(folder)) for secret in workspace.hidden if within(secret, folder)]
    skipped = [f"--glob=!{name}" for name in (".git", *("/" + re.sub(r"([\[\]*?{}\\])", r"\\\1", h) for h in hidden))]
    process = await asyncio.create_subprocess_exec(
        *(rg, "--no-config", "--hidden", "--no-require-git", "--no-messages", "--sort=path", *options, *skipped),
        *("--", f"./{path.relative_to(folder)}".removesuffix("/.")),
        cwd=folder,
        env=env.shell.environment,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    assert process.stdout
    data, complete = bytearray(), False
    try:
        async with asyncio.timeout(SECONDS):
            while len(data) < OUTPUT_CAP and not complete:
                data += (block := await process.stdout.read(1 << 16))
                complete = not block
    except TimeoutError:
        pass
    finally:
        if not complete and process.returncode is None:
            process.kill()
        _, errors = await process.communicate()
    if errors and not data:
        raise ToolError(clean(errors).strip())
    prefix = "" if folder == workspace.root else f"{folder}/"
    return [re.sub(r"^\./", lambda _: prefix, line) for line in clean(bytes(data)).split("\n")[:-1]], complete


def listing(lines: list[str], complete: bool, limit: int, noun: str) -> Output:
    summary = f"{'' if complete else 'over '}{plural(len(lines), noun)}"
    text = "\n".join(lines[:limit]) or "Nothing found."
    if len(lines) > limit or not complete:
        text += f"\n[The search was cut: {min(limit, len(lines))} of {summary} are shown. Narrow it.]"
    return Output(text=text, summary=summary)
