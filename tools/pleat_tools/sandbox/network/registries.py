"""Package registries, as the user's tools and the project's settings name them. Pleat knows none by itself."""

import contextlib
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from pleat_tools.sandbox.network import addresses

MOST_HOSTS = 5  # A longer list is no one registry, and would not be read.
_ASK_PIP = """\
python3 -Ic 'from pip._internal.models.index import PyPI as i; print(i.url, "https://" + i.file_storage_domain)'"""
_ASK_GO = "go env GOPROXY GOSUMDB | sed '2s,^,https://,;2s,+.*,,;/:..off$/d' | xargs"
# Each line that this prints has the addresses of one tool's default registry.
ASK_THE_TOOLS = f"{_ASK_PIP}\n{_ASK_GO}"
# The same for the tools that the project in the working directory uses, each line after its tool's name.
ASK_THE_PROJECTS_TOOLS = f"""\
for file in pyproject.toml setup.py requirements*.txt; do [ -e "$file" ] && echo python $({_ASK_PIP}) && break; done
[ -e go.mod ] && echo go $({_ASK_GO})
[ -e package.json ] && echo npm $(npm config get registry --no-update-notifier)
[ -e Cargo.toml ] && echo cargo"""

_URL = re.compile(r"""(?<!git\+)https?://[^\s"',|]+""")
_PYTHON_VARIABLE = re.compile(r"(PIP|UV)_\w*(INDEX|FIND_LINKS)\w*")


def named_by_settings(root: Path | None, environment: Mapping[str, str]) -> list[list[str]]:
    """The addresses of Python's indexes, and those of Go's proxies. With no `root`, the user's own alone."""
    home = Path.home()
    config = Path(environment.get("XDG_CONFIG_HOME") or home / ".config")
    files = [config / "pip/pip.conf", home / ".pip/pip.conf", Path("/etc/pip.conf"), config / "uv/uv.toml"]
    files += [config / "pypoetry/config.toml", *map(Path, filter(None, [environment.get("PIP_CONFIG_FILE")]))]
    files += [root / "uv.toml", root / "pip.conf"] if root else []
    python = [value for name, value in environment.items() if _PYTHON_VARIABLE.fullmatch(name)]
    python += (re.sub(r"(?m)^\s*([#;]|proxy\b).*", "", text_of(file)) for file in files)
    python += _in_python_project(root) if root else ()
    go = [environment.get("GOPROXY", ""), *re.findall(r"(?m)^GOPROXY=.*", text_of(config / "go/env"))]
    return [_URL.findall("\n".join(texts)) for texts in (python, go)]


def _in_python_project(root: Path) -> list[str]:
    found = [line for file in root.glob("requirements*.txt") for line in re.findall(r"(?m)^-[-if].*", text_of(file))]
    with contextlib.suppress(ValueError, AttributeError):
        tools = tomllib.loads(text_of(root / "pyproject.toml")).get("tool", {})
        tables = (tools.get(tool, {}).get(key) for tool in ("uv", "poetry", "pdm") for key in ("index", "source"))
        found.append(json.dumps(list(tables), default=str))
    return found


def host_groups(root: Path, environment: Mapping[str, str], tools_said: str) -> list[list[str]]:
    """The hosts that one install needs together, such as an index and the store of its files, each as HOST:PORT."""
    groups = [_locked(root), *named_by_settings(root, environment), *map(_URL.findall, tools_said.splitlines())]
    return [hosts for hosts in map(hosts_of, [*groups, *_crates(environment)]) if 1 < len(hosts) <= MOST_HOSTS]


def hosts_of_project(root: Path, environment: Mapping[str, str], tools_said: str) -> list[str]:
    """The hosts that an install in this project would reach."""
    said = {line.partition(" ")[0]: _URL.findall(line) for line in tools_said.splitlines()}
    if "python" in said:
        said["python"] = [*named_by_settings(root, environment)[0], *_locked(root)] or said["python"]
    if "cargo" in said:
        said["cargo"] = [url for urls in _crates(environment) for url in urls]
    tools = ("python", "go", "npm", "cargo")
    return list(dict.fromkeys(host for tool in tools for host in hosts_of(said.get(tool, ()))[:MOST_HOSTS]))


def _locked(root: Path) -> list[str]:
    return re.findall(r'\b(?:registry|url) = "(http[^"]+)', text_of(root / "uv.lock"))


def _crates(environment: Mapping[str, str]) -> list[list[str]]:
    """Cargo names each index's folder after its host, and keeps there the address of its downloads."""
    indexes = Path(environment.get("CARGO_HOME") or Path.home() / ".cargo") / "registry/index"
    return [
        [f"https://{file.parent.name.rpartition('-')[0]}", *re.findall(r'"dl": *"([^"]+)', text_of(file))]
        for file in indexes.glob("*/config.json")
    ]


def hosts_of(urls: Iterable[str]) -> list[str]:
    hosts = []
    for url in dict.fromkeys("/".join(url.split("/")[:3]) for url in urls):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            host = addresses.join(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
            if "*" not in host and addresses.split(host):
                hosts.append(host)
    return list(dict.fromkeys(hosts))


def text_of(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    except OSError:
        return ""
