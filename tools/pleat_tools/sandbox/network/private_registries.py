"""The user's private registries. Commands see their addresses, and the proxy adds their tokens to the requests.

The files that hold both are hidden. Commands get copies that are built from their harmless parts alone.
"""

import base64
import contextlib
import netrc
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit
from xml.etree import ElementTree

from pleat_tools.sandbox.network import registries
from pleat_tools.sandbox.network.registries import read_text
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
        readers = {
            ".npmrc": self._read_npm,
            ".m2/settings.xml": self._read_maven,
            ".cargo/credentials.toml": self._read_cargo,
        }
        self._texts = {home / name: read_text(home / name) for name in (*readers, ".netrc")}
        for name, read in readers.items():
            with contextlib.suppress(*_UNREADABLE):  # Then it stays hidden.
                if text := self._texts[home / name]:
                    self._save_copy(home / name, read(text))
        self._read_netrc(home / ".netrc", registries.list_configured_urls(None, environment))
        if copy := self.copies.get((home / ".npmrc").resolve()):
            self.variables["npm_config_userconfig"] = str(copy)
        if copy := self.copies.get((home / ".m2/settings.xml").resolve()):
            self.variables["MAVEN_ARGS"] = f"--settings {copy} {environment.get('MAVEN_ARGS', '')}".strip()
        self.signer = (
            Signer(self._credentials, self._folder, environment, self._authorities) if self._credentials else None
        )

    @property
    def is_stale(self) -> bool:
        """Whether a file of logins has changed, or a copy has gone.

        The user may sign in, or get a new token, while the session runs.
        """
        has_changed = any(read_text(file) != text for file, text in self._texts.items())
        return has_changed or not all(copy.exists() for copy in self.copies.values())

    def _read_npm(self, text: str) -> str:
        """Note the logins in the text of an .npmrc, and return the text without its secrets."""
        lines = (line.partition("=") for line in map(str.strip, text.splitlines()) if line[:1] not in "#;")
        pairs = [(key.strip(), _parse_npm_value(value.strip())) for key, _, value in lines]
        given = dict(pairs)
        addresses = [value for key, value in given.items() if key.endswith("registry")]
        if given.get("cafile"):
            self._authorities.append(given["cafile"])
        for parts in map(urlsplit, addresses):
            if parts.password:
                header = _format_basic_auth(unquote(parts.username or ""), unquote(parts.password))
                self._add_credential(_LOGIN.sub("", parts.geturl()), header)
        kept = []
        for key, value in pairs:
            place, _, name = key.rpartition(":")
            if name in ("_authToken", "_auth", "_password") and "${" not in value:
                self._add_npm_login(key, value, given, addresses)
                kept.append((f"{place}:_authToken".lstrip(":"), STAND_IN))
            elif not _NPM_SECRET.search(name) or name == "always-auth" or re.fullmatch(r"\$\{\w+\??\}", value):
                kept.append((key, f'"{value}"' if key.startswith("ca[") else _LOGIN.sub("", value)))
        return "".join(f"{key}={value}\n" for key, value in kept)

    def _add_npm_login(self, key: str, value: str, given: dict[str, str], addresses: list[str]) -> None:
        """Note the login in one line of an .npmrc, such as `//host/:_authToken=x`. `given` holds all of its lines."""
        place, _, name = key.rpartition(":")
        if not place:
            url = given.get("registry", "")
        elif any(address.startswith(f"http:{place.rstrip('/')}") for address in addresses):
            url = f"http:{place}"
        else:
            url = f"https:{place}"
        if name == "_password":
            with contextlib.suppress(ValueError):
                self._add_credential(
                    url, _format_basic_auth(given.get(f"{place}:username", ""), base64.b64decode(value).decode())
                )
        elif name == "_authToken":
            self._add_credential(url, f"Bearer {value}")
        else:
            self._add_credential(url, f"Basic {value}")

    def _read_maven(self, text: str) -> str:
        """Note the logins in the text of Maven's settings.xml, and return the text without its secrets.

        A server's password goes only to an address in the same file. A project's pom could name any.
        """
        settings = ElementTree.fromstring(text.strip())
        for element in settings.iter():
            element.tag = element.tag.rpartition("}")[2]
        urls = {each.findtext("id"): each.findtext("url", "").strip() for each in settings.iterfind(".//*[url]")}
        for server in settings.iterfind("servers/server"):
            user = self._expand_maven_variables(server.findtext("username", ""))
            password = self._expand_maven_variables(server.findtext("password", ""))
            is_encrypted = re.search(r"\{.*\}", password)
            if (url := urls.get(server.findtext("id"))) and password.strip() and not is_encrypted:
                self._add_credential(url, _format_basic_auth(user.strip(), password.strip()))
        copy = ElementTree.Element("settings")
        copy.extend(each for each in settings if each.tag not in ("servers", "proxies"))
        for profile in copy.iterfind("profiles/profile"):
            for properties in profile.findall("properties"):  # People keep other tokens there.
                profile.remove(properties)
        return _LOGIN.sub("", ElementTree.tostring(copy, "unicode"))

    def _expand_maven_variables(self, text: str) -> str:
        return re.sub(r"\$\{env\.(\w+)\}", lambda name: self._environment.get(name[1], ""), text)

    def _read_cargo(self, text: str) -> str:
        """Note the tokens in the text of Cargo's credentials.toml, and return a text with stand-ins for them."""
        known = tomllib.loads(read_text(Path.home() / ".cargo/config.toml")).get("registries", {})
        names = []
        for name, table in tomllib.loads(text).get("registries", {}).items():
            if index := known.get(name, {}).get("index", ""):
                self._add_credential("/".join(index.removeprefix("sparse+").split("/")[:3]), table["token"])
                names.append(name)
        return "".join(f'[registries."{name}"]\ntoken = "{STAND_IN}"\n' for name in names)

    def _read_netrc(self, file: Path, groups: list[list[str]]) -> None:
        """Note the logins that a .netrc has for the addresses in `groups`.

        It holds logins of every kind. Only the user's own registries get theirs: a project could name any host.
        """
        with contextlib.suppress(OSError, ValueError, netrc.NetrcParseError):
            logins = netrc.netrc(file).hosts
            for parts in (urlsplit(_LOGIN.sub("", url)) for urls in groups for url in urls):
                if login := logins.get(parts.hostname or ""):
                    self._add_credential(
                        f"{parts.scheme}://{parts.netloc}", _format_basic_auth(login[0], login[2] or "")
                    )

    def _add_credential(self, url: str, header: str) -> None:
        """Note the Authorization header for all that is under a URL, unless either of the two is malformed."""
        if not header.isprintable():
            return
        for host in registries.list_hosts([url]):
            path = urlsplit(url).path.rstrip("/") + "/"
            self._credentials.append(Credential(url.startswith("https:"), host, path, header))

    def _save_copy(self, file: Path, text: str) -> None:
        """Write the copy that commands see in place of a file."""
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self.copies[file.resolve()] = copy = self._folder / file.name
        if read_text(copy) != text or not copy.exists():
            copy.write_text(text)


def _parse_npm_value(text: str) -> str:
    """Return a value as npm reads it: what is quoted, or else what stands before a comment."""
    is_quoted = len(text) > 1 and text[0] == text[-1] in "\"'"
    return text[1:-1] if is_quoted else re.split(r"(?<!\\)[#;]", text)[0].strip()


def _format_basic_auth(user: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"
