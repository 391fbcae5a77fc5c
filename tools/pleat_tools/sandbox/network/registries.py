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


def list_configured_urls(root: Path | None, environment: Mapping[str, str]) -> list[list[str]]:
    """Return two lists of URLs: Python's indexes, and Go's proxies.

    With no `root`, only the user's own settings are read.
    """
    home = Path.home()
    config = Path(environment.get("XDG_CONFIG_HOME") or home / ".config")
    files = [config / "pip/pip.conf", home / ".pip/pip.conf", Path("/etc/pip.conf"), config / "uv/uv.toml"]
    files.append(config / "pypoetry/config.toml")
    if environment.get("PIP_CONFIG_FILE"):
        files.append(Path(environment["PIP_CONFIG_FILE"]))
    if root:
        files += [root / "uv.toml", root / "pip.conf"]
    python = [value for name, value in environment.items() if _PYTHON_VARIABLE.fullmatch(name)]
    python += (re.sub(r"(?m)^\s*([#;]|proxy\b).*", "", read_text(file)) for file in files)
    if root:
        python += _read_project_indexes(root)
    go = [environment.get("GOPROXY", ""), *re.findall(r"(?m)^GOPROXY=.*", read_text(config / "go/env"))]
    return [_URL.findall("\n".join(texts)) for texts in (python, go)]


def _read_project_indexes(root: Path) -> list[str]:
    """Return the parts of a project's requirements files and pyproject.toml that may name an index."""
    found = [line for file in root.glob("requirements*.txt") for line in re.findall(r"(?m)^-[-if].*", read_text(file))]
    with contextlib.suppress(ValueError, AttributeError):
        tools = tomllib.loads(read_text(root / "pyproject.toml")).get("tool", {})
        tables = (tools.get(tool, {}).get(key) for tool in ("uv", "poetry", "pdm") for key in ("index", "source"))
        found.append(json.dumps(list(tables), default=str))
    return found


def list_host_groups(root: Path, environment: Mapping[str, str], tools_said: str) -> list[list[str]]:
    """Return the groups of hosts that one install needs together, each host as HOST:PORT.

    An index and the store of its files are such a group. `tools_said` is the output of ASK_THE_TOOLS.
    """
    groups = [
        _list_locked_urls(root),
        *list_configured_urls(root, environment),
        *map(_URL.findall, tools_said.splitlines()),
    ]
    return [
        hosts for hosts in map(list_hosts, [*groups, *_list_cargo_urls(environment)]) if 1 < len(hosts) <= MOST_HOSTS
    ]


def list_project_hosts(root: Path, environment: Mapping[str, str], tools_said: str) -> list[str]:
    """Return the hosts that an install in this project would reach.

    `tools_said` is the output of ASK_THE_PROJECTS_TOOLS.
    """
    said = {line.partition(" ")[0]: _URL.findall(line) for line in tools_said.splitlines()}
    if "python" in said:
        said["python"] = [*list_configured_urls(root, environment)[0], *_list_locked_urls(root)] or said["python"]
    if "cargo" in said:
        said["cargo"] = [url for urls in _list_cargo_urls(environment) for url in urls]
    tools = ("python", "go", "npm", "cargo")
    return list(dict.fromkeys(host for tool in tools for host in list_hosts(said.get(tool, ()))[:MOST_HOSTS]))


def _list_locked_urls(root: Path) -> list[str]:
    """Return the URLs in a project's uv.lock."""
    return re.findall(r'\b(?:registry|url) = "(http[^"]+)', read_text(root / "uv.lock"))


def _list_cargo_urls(environment: Mapping[str, str]) -> list[list[str]]:
    """Return the URLs of each index that Cargo has used.

    Cargo names each index's folder after its host, and keeps there the address of its downloads.
    """
    indexes = Path(environment.get("CARGO_HOME") or Path.home() / ".cargo") / "registry/index"
    return [
        [f"https://{file.parent.name.rpartition('-')[0]}", *re.findall(r'"dl": *"([^"]+)', read_text(file))]
        for file in indexes.glob("*/config.json")
    ]


def list_hosts(urls: Iterable[str]) -> list[str]:
    """Return the distinct HOST:PORT of some URLs. Malformed ones are left out."""
    hosts = []
    for url in dict.fromkeys("/".join(url.split("/")[:3]) for url in urls):
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            host = addresses.join(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
            if "*" not in host and addresses.split(host):
                hosts.append(host)
    return list(dict.fromkeys(hosts))


def read_text(file: Path) -> str:
    """Return a file's text, or "" if it cannot be read."""
    try:
        return file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    except OSError:
        return ""
