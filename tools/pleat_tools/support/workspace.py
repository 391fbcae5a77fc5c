"""The folder that the agent works in, and the limits that the file tools share with the sandbox."""

import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from pleat_tools.support.globs import matches
from pleat_tools.support.values import ToolError

_SECRETS_NAME = re.compile(r"\.(pem|key|p12)$|^id_(rsa|ed25519|ecdsa)|^\.(npmrc|netrc|pypirc)$", re.I)
ENV_FILE = re.compile(r"(\.env(\..*)?|.*\.env|\.envrc)(?<!\.example)(?<!\.sample)(?<!\.template)(?<!\.dist)", re.I)
TMP = Path("/tmp").resolve()
CREDENTIALS = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".netrc", ".git-credentials", ".npmrc", ".pypirc",
    ".pgpass", ".vault-token", ".password-store", ".terraform.d", ".cargo/credentials.toml", ".m2/settings.xml",
    ".m2/settings-security.xml", ".gem/credentials",
    ".config/gcloud", ".config/gh", ".config/git/credentials", ".config/op", ".config/rclone",
    ".cache/huggingface/token", ".local/share/keyrings", ".claude/.credentials.json", ".codex/auth.json",
    ".mozilla", ".config/google-chrome", ".config/chromium", "Library/Keychains",
)  # fmt: skip


def is_within(path: Path | str, *folders: Path | str) -> bool:
    """Return whether a path is one of some folders, or lies in one.

    It compares text, because `is_relative_to` is slow enough to show in every step.
    """
    return f"{path}/".startswith(_list_prefixes(folders))


@functools.lru_cache(256)
def _list_prefixes(folders: tuple[Path | str, ...]) -> tuple[str, ...]:
    return tuple(str(folder).rstrip("/") + "/" for folder in folders)


def has_a_secrets_name(path: Path) -> bool:
    """Return whether a path is named like a key, an .env file or a credentials file, or lies in .git."""
    return bool(_SECRETS_NAME.search(path.name) or ENV_FILE.fullmatch(path.name)) or ".git" in path.parts


def _find_stored_spelling(path: Path) -> Path:
    """Return a path in the Unicode form that it has on disk. An é is one character or two, and both look alike."""
    found = Path()
    for part in path.parts:
        spellings = (found / unicodedata.normalize(form, part) for form in ("NFC", "NFD"))
        found = next(filter(os.path.lexists, [found / part, *spellings]), found / part)
    return found


def find_repository_root(folder: Path) -> Path | None:
    places = itertools.chain([folder], folder.parents)
    return next((place for place in places if os.access(f"{place}/.git", os.F_OK)), None)


@dataclass
class Workspace:
    root: Path
    scratch: Path  # temporary files and build caches
    hidden: tuple[Path, ...] = ()  # never read
    protected: tuple[Path, ...] = ()  # Pleat's own files, never changed
    writable: tuple[Path, ...] = ()  # more folders that the user has opened
    unsearched: tuple[str, ...] = ()  # patterns of files that a search must not quote
    private_tmp: bool = False  # commands see `tmp` as /tmp
    written_at_home: Path | None = None  # the layer that has what commands wrote in the home folder
    seen: dict[str, str] = field(default_factory=dict)  # each file's digest as the model last knew it

    @property
    def tmp(self) -> Path:
        return self.scratch / "tmp"

    @property
    def cache(self) -> Path:
        return self.scratch / "cache"

    @property
    def home_layers(self) -> Path:
        return self.scratch / "home"

    @functools.cached_property
    def ignores_case(self) -> bool:
        """Whether `.ENV` is `.env` here, as on most Macs."""
        name = self.root.name
        has_letters = name.swapcase() != name
        other = self.root.with_name(name.swapcase()) if has_letters else Path(str(self.root).swapcase())
        return other != self.root and other.exists() and other.samefile(self.root)

    def normalize_name(self, name: str | PurePath) -> str:
        """Return a path or a pattern in the form in which names are compared."""
        composed = unicodedata.normalize("NFC", str(name))  # A user types one form, whichever the file has.
        return composed.casefold() if self.ignores_case else composed

    def holds(self, folders: Iterable[Path], path: Path) -> bool:
        """Return whether a path is in any of some folders, however it is spelt."""
        return is_within(self.normalize_name(path), *map(self.normalize_name, folders))

    def resolve(self, name: str) -> Path:
        """Return where a name really leads, once `..` and symlinks are followed.

        A file that exists only in the commands' own /tmp or home folder is found there.
        """
        if "\0" in name:
            raise ToolError("A path cannot hold a NUL character.")
        path = Path(os.path.realpath(os.path.join(self.root, os.path.expanduser(name))))  # noqa: PTH111, PTH118
        if not name.isascii() and not os.path.lexists(path):
            path = Path(os.path.realpath(_find_stored_spelling(path)))
        if self._is_only_in_private_tmp(path):
            return Path(os.path.realpath(self.tmp / path.relative_to(TMP)))
        if self.written_at_home and not os.path.lexists(path) and is_within(path, home := Path.home().resolve()):
            written = self.written_at_home / path.relative_to(home)  # such as a package that a command has fetched
            return Path(os.path.realpath(written)) if os.path.exists(written) else path  # noqa: PTH110 (never raises)
        return path

    def _is_only_in_private_tmp(self, path: Path) -> bool:
        """Return whether a path is under /tmp, in an entry that the machine's own /tmp lacks."""
        if not self.private_tmp or not is_within(path, TMP) or path == TMP:
            return False
        return not os.access(f"{TMP}/{path.parts[len(TMP.parts)]}", os.F_OK)

    def locate_in_tmp(self, text: str) -> list[str]:
        """Return the real places of the files that a text names under the commands' own /tmp."""
        names = re.findall(r"(?<![\w.])(?:/tmp|\$TMPDIR)/([\w./-]{0,200}\w)", text) if self.private_tmp else []
        return [str(self.tmp / name) for name in dict.fromkeys(names) if os.path.lexists(self.tmp / name)]

    def name(self, path: Path) -> str:
        """Return a path as it is shown: relative if it is in the workspace, and otherwise whole."""
        if not is_within(path, self.root):
            return str(path)
        return "/".join(path.parts[len(self.root.parts) :]) or "."

    def is_hidden(self, path: Path) -> bool:
        """Return whether a path must never be read, like credentials or a process's environment."""
        return self.holds(self.hidden, path) or (path.name == "environ" and path.parts[1] == "proc")

    def is_unsearched(self, name: str) -> bool:
        """Return whether a `read` rule covers a path, or a folder that it lies in."""
        places: list[str] = []
        for path in (Path(name), self.root / name):
            places += [self.normalize_name(place) for place in (path, *path.parents)]
        patterns = (self.normalize_name(os.path.expanduser(each)).rstrip("/") for each in self.unsearched)  # noqa: PTH111
        # A relative pattern does not name these.
        outer = set(map(self.normalize_name, (self.root, *self.root.parents)))
        for pattern in patterns:
            candidates = places if pattern.startswith("/") else [place for place in places if place not in outer]
            if any(matches(place, pattern) for place in candidates):
                return True
        return False

    def may_hold_secrets(self, path: Path) -> bool:
        """Return whether a file is guarded, or named like a secret. Pleat quotes such a file only if asked to."""
        is_guarded = self.is_hidden(path) or self.is_unsearched(self.name(path)) or self.holds(self.protected, path)
        return is_guarded or has_a_secrets_name(path)

    def is_inside(self, path: Path) -> bool:
        """Return whether a path is in the workspace, its scratch folders or a writable folder, and not in .git."""
        homes = [home for home in (self.root, self.tmp, self.cache, *self.writable) if is_within(path, home)]
        return bool(homes) and ".git" not in (part.lower() for part in path.parts[len(homes[0].parts) :])
