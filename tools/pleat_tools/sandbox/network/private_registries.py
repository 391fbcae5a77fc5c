"""The user's private registries. Commands see their addresses, and the proxy adds their tokens to the requests.

The files that hold both are hidden. Commands get copies that are built from their harmless parts alone.
"""

import base64
import contextlib
import netrc
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from pleat_tools.sandbox.network import registries
from pleat_tools.sandbox.network.registries import text_of
from pleat_tools.sandbox.network.signer import STAND_IN, Credential, Signer
from pleat_tools.support.workspace import Workspace

_NPM_SECRET = re.compile(r"(?i)auth|password|token|secret|proxy|otp|(^|:)(key|cert)")
_UNREADABLE = (ValueError, LookupError, AttributeError, ElementTree.ParseError)
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")


class PrivateRegistries:
    def __init__(self, workspace: Workspace, environment: Mapping[str, str]) -> None:
        self._folder = workspace.scratch / "registries"
        self._credentials: list[Credential] = []
        self._authorities: list[str] = []  # files of certificates that the user's tools trust
        self.copies: dict[Path, Path] = {}  # for each hidden file, what commands see in its place
        self.variables: dict[str, str] = {}  # They lead to the copies, where a file cannot be replaced.
        home = Path.home()
        self._environment = environment
        readers = {".npmrc": self._npm, ".m2/settings.xml": self._maven, ".cargo/credentials.toml": self._cargo}
        self._texts = {home / name: text_of(home / name) for name in (*readers, ".netrc")}
        for name, read in readers.items():
            with contextlib.suppress(*_UNREADABLE):  # Then it stays hidden.
                if text := self._texts[home / name]:
                    self._save(home / name, read(text))
        self._netrc(home / ".netrc", registries.named_by_settings(None, environment))
        if copy := self.copies.get((home / ".npmrc").resolve()):
            self.variables["npm_config_userconfig"] = str(copy)
        if copy := self.copies.get((home / ".m2/settings.xml").resolve()):
            self.variables["MAVEN_ARGS"] = f"--settings {copy} {environment.get('MAVEN_ARGS', '')}".strip()
        self.signer = (
            Signer(self._credentials, self._folder, environment, self._authorities) if self._credentials else None
        )

    @property
    def is_stale(self) -> bool:
        """The user may sign in, or get a new token, while the session runs."""
        has_changed = any(text_of(file) != text for file, text in self._texts.items())
        return has_changed or not all(copy.exists() for copy in self.copies.values())

    def _npm(self, text: str) -> str:
        lines = (line.partition("=") for line in map(str.strip, text.splitlines()) if line[:1] not in "#;")
        pairs = [(key.strip(), _npm_value(value.strip())) for key, _, value in lines]
        given = dict(pairs)
        addresses = [value for key, value in given.items() if key.endswith("registry")]
        self._authorities += filter(None, [given.get("cafile")])
        for parts in (parts for parts in map(urlsplit, addresses) if parts.password):
            self._add(
                _LOGIN.sub("", parts.geturl()), _basic(unquote(parts.username or ""), unquote(parts.password or ""))
            )
        kept = []
        for key, value in pairs:
            place, _, name = key.rpartition(":")
            if name in ("_authToken", "_auth", "_password") and "${" not in value:
                is_plain = any(address.startswith(f"http:{place.rstrip('/')}") for address in addresses)
                url = f"{'http' if is_plain else 'https'}:{place}" if place else given.get("registry", "")
                if name == "_password":
                    with contextlib.suppress(ValueError):
                        self._add(url, _basic(given.get(f"{place}:username", ""), base64.b64decode(value).decode()))
                else:
                    self._add(url, f"{'Bearer' if name == '_authToken' else 'Basic'} {value}")
                kept.append((f"{place}:_authToken".lstrip(":"), STAND_IN))
            elif not _NPM_SECRET.search(name) or name == "always-auth" or re.fullmatch(r"\$\{\w+\??\}", value):
                kept.append((key, f'"{value}"' if key.startswith("ca[") else _LOGIN.sub("", value)))
        return "".join(f"{key}={value}\n" for key, value in kept)

    def _maven(self, text: str) -> str:
        """A server's password goes only to an address in the same file. A project's pom could name any."""
        settings = ElementTree.fromstring(text.strip())
        for element in settings.iter():
            element.tag = element.tag.rpartition("}")[2]
        urls = {each.findtext("id"): each.findtext("url", "").strip() for each in settings.iterfind(".//*[url]")}
        for server in settings.iterfind("servers/server"):
            user, password = (
                re.sub(r"\$\{env\.(\w+)\}", lambda name: self._environment.get(name[1], ""), server.findtext(tag, ""))
                for tag in ("username", "password")
            )
            is_encrypted = re.search(r"\{.*\}", password)
            if (url := urls.get(server.findtext("id"))) and password.strip() and not is_encrypted:
                self._add(url, _basic(user.strip(), password.strip()))
        copy = ElementTree.Element("settings")
        copy.extend(each for each in settings if each.tag not in ("servers", "proxies"))
        for profile in copy.iterfind("profiles/profile"):
            for properties in profile.findall("properties"):  # People keep other tokens there.
                profile.remove(properties)
        return _LOGIN.sub("", ElementTree.tostring(copy, "unicode"))

    def _cargo(self, text: str) -> str:
        known = tomllib.loads(text_of(Path.home() / ".cargo/config.toml")).get("registries", {})
        names = []
        for name, table in tomllib.loads(text).get("registries", {}).items():
            if index := known.get(name, {}).get("index", ""):
                self._add("/".join(index.removeprefix("sparse+").split("/")[:3]), table["token"])
                names.append(name)
        return "".join(f'[registries."{name}"]\ntoken = "{STAND_IN}"\n' for name in names)

    def _netrc(self, file: Path, groups: list[list[str]]) -> None:
        """It holds logins of every kind. Only the user's own registries get theirs: a project could name any host."""
        with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
            logins = netrc.netrc(file).hosts
            for parts in (urlsplit(_LOGIN.sub("", url)) for urls in groups for url in urls):
                if login := logins.get(parts.hostname or ""):
                    self._add(f"{parts.scheme}://{parts.netloc}", _basic(login[0], login[2] or ""))

    def _add(self, url: str, header: str) -> None:
        self._credentials += _credentials(url, header)

    def _save(self, file: Path, text: str) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self.copies[file.resolve()] = copy = self._folder / file.name
        if text_of(copy) != text or not copy.exists():
            copy.write_text(text)


def _npm_value(text: str) -> str:
    """As npm reads it: what is quoted, or else what stands before a comment."""
    is_quoted = len(text) > 1 and text[0] == text[-1] in "\"'"
    return text[1:-1] if is_quoted else re.split(r"(?<!\\)[#;]", text)[0].strip()


def _credentials(url: str, header: str) -> Iterator[Credential]:
    for host in registries.hosts_of([url]) if header.isprintable() else ():
        yield Credential(url.startswith("https:"), host, urlsplit(url).path.rstrip("/") + "/", header)


def _basic(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
