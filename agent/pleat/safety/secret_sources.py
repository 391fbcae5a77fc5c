"""Where secrets are learnt: the environment, .env files, ignored files, and any file that a call names."""

import contextlib
import io
import itertools
import logging
import os
import re
import stat
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pleat.context import tokens
from pleat.history import file_kinds, git
from pleat.history.git import Git, GitError
from pleat.masking.secrets import Secrets, Sources
from pleat.masking.values import is_a_random_token, may_be_a_key
from pleat.safety import token_files
from pleat.safety.checkouts import find_checkout
from pleat_tools.support import files, ripgrep
from pleat_tools.support.values import ToolError
from pleat_tools.support.workspace import ENV_FILE, Workspace, find_repository_root, is_within

LARGEST_FILE = 256 << 10
LARGEST_SETTINGS = 32 << 10  # A larger ignored file is data or a log, and is read only if a call names it.
MOST_FILES = 300  # of each search, and of each call
SEARCH_SECONDS = 2
MOST_GREPPED = 100  # values that git is asked about at once

_MENTIONS_ENV = re.compile(r"(?<!\w)\.env")
_ONLY_VARIABLES = re.compile(r"(?:[ \t]*(?:(?:export )?[A-Z][A-Z0-9_]* ?=.*|#.*)?(?:\r?\n|\Z))*+")  # as in .dev.vars
_WORD_OF_A_COMMENT = re.compile(r"""[^\s"'`=#\\]{8,}""")
_OF_SECRETS = re.compile(r"(?i)secret|credential|password|(?<![a-z])(creds|keys|tokens)(?![a-z])")
_MIXED = re.compile(r"(?=.*\d)(?=.*[A-Za-z]).{8}")
_WORD = re.compile(r"""[^\s'"`;|&()<>=,:@\\]+""")


class SecretSources(Sources):
    def __init__(
        self,
        workspace: Workspace,
        variables: dict[str, str],
        began: float | None = None,
        read_past_contents: Callable[[Path], list[bytes]] = lambda path: [],
        public_commit: str = "HEAD",
    ) -> None:
        """`variables` are what the settings add to the environment. `began` is when a resumed session first started.

        What `public_commit` holds is no secret.
        """
        self._public_commit = public_commit
        self._read_past_contents = read_past_contents
        self._workspace = workspace
        self._variables = variables
        self._began = began
        self._top = find_repository_root(workspace.root) or workspace.root
        self._commit = ""  # as the session began
        self._uncommitted = ""
        self._edits_of_tests = ""  # that part of it
        self._lock = threading.RLock()  # The first search runs in a thread, and nothing may pass before it ends.
        self._has_searched = False
        self._watched: dict[Path, int] = {}  # each private file, with its time of change when it was last read
        self._named: dict[Path, int] = {}
        # Only since this process began: a key that an earlier one knew may have been renamed or copied.
        self.written: set[str] = set()

    def refresh(self, secrets: Secrets) -> None:
        """Tell `secrets` of the private files that have changed. The first call also searches for the sources."""
        with self._lock:
            if not self._has_searched:
                self._has_searched = True
                self._note_the_repository()
                secrets.add_variables([*os.environ.items(), *self._variables.items()], lasting=True)
                self._search_for_private_files()
                self._search_for_tokens(secrets)
                self._learn_past_values(secrets)
            self._read_changed(secrets, self._watched, private=True)

    def learn_from_named_files(
        self, secrets: Secrets, text: str, folder: Path, changed: Iterable[str] = (), output: str = ""
    ) -> None:
        """Learn from the files that a call or a message names, and from those that a call has changed."""
        with self._lock:
            self.refresh(secrets)
            watched_before = len(self._watched)
            text = text[:20_000].replace("\0", " ")
            words = list(dict.fromkeys([*_WORD.findall(text), *text.split("\n"), *changed]))
            if any(map(_MENTIONS_ENV.search, (*words, output))):
                self._search_for_private_files()
            if _shows_a_token(output):
                self._search_for_tokens(secrets)
            places = dict.fromkeys((folder, self._workspace.root))
            paths = (os.path.join(place, os.path.expanduser(word)) for word in words[:MOST_FILES] for place in places)
            found = [path for path in paths if os.path.isfile(path)]
            named = set(map(self._workspace.resolve, found))
            links = (Path(os.path.abspath(path)) for path in found if os.path.islink(path))  # Their names count too.
            self._watch_env_files(path for path in (*named, *links) if ENV_FILE.fullmatch(path.name))
            if len(self._watched) > watched_before:
                self._read_changed(secrets, self._watched, private=True)
            self._named |= {path: self._named.get(path, 0) for path in named}
            texts = self._read_changed(secrets, self._named, private=False, only=named - self._watched.keys())
            found_tokens = {path: token_files.extract_token(path, text) for path, text in texts.items()}
            found_tokens |= {path: token_files.read_token(path) for path in named & self._watched.keys()}
            self._learn_tokens(secrets, found_tokens)

    def find_public(self, values: set[str], is_declared: bool) -> set[str]:
        """Return the values that the repository held as the session began, or that name a file in it.

        What the agent adds or commits does not count. The user's uncommitted edits do for a value that is not
        declared, unless it may be a real password that they have filled in: a random one, outside the tests.
        """
        held: set[str] = set()
        if self._commit and len(values) > MOST_GREPPED:
            held = self._find_in_committed_files(values)
        rest = set(sorted(values - held)[:MOST_GREPPED])
        if self._commit:  # In a new repository, the index may have what the agent has just added.
            held |= git.find_texts_in_tracked_files(self._top, rest, [self._commit])
        if is_declared:  # A build may note the commit that it was made from.
            held |= {value for value in rest if token_files.is_a_commit(value, self._top)}
        else:
            words = {value for value in values if not _MIXED.match(value)}
            held |= git.find_whole_words(words, self._uncommitted) | git.find_whole_words(values, self._edits_of_tests)
        if not values - held:
            return held
        names = "\n".join(git.list_files(self._top) or self._list_files_without_git())
        for value in values:
            path = value.removeprefix("./")
            if path in names and re.search(rf"(?m)(^|/){re.escape(path)}([./]|$)", names):
                held.add(value)
        return held

    def is_ordinary_word(self, word: str) -> bool:
        """Return whether a word is common enough to be one of the tokenizer's tokens, or is in the user's paths."""
        return word in f"{self._top} {Path.home()}" or tokens.encoded(f" {word.lower()}") == 1

    def _find_in_committed_files(self, values: set[str]) -> set[str]:
        """Return the values that committed files hold.

        Git is slow with many patterns. So ripgrep finds the likely files, and their committed versions are read.
        """
        if not (rg := ripgrep.find_program()) or not find_repository_root(self._top):
            return set()
        command = [rg, "--no-config", "--hidden", "--glob=!.git", "--fixed-strings", "-l", "--file=-", "."]
        given = "\n".join(value for value in values if value.strip() and value.isprintable()).encode()
        with contextlib.suppress(subprocess.TimeoutExpired, GitError):
            found = subprocess.run(command, cwd=self._top, input=given, capture_output=True, timeout=SEARCH_SECONDS)
            names = found.stdout.splitlines()[:MOST_FILES]
            asked = b"".join(b"%s:%s\n" % (self._commit.encode(), name) for name in names)
            return git.find_whole_words(
                values, Git(self._top)("cat-file", "--batch", given=asked).decode(errors="replace")
            )
        return set()

    def _learn_past_values(self, secrets: Secrets) -> None:
        """Learn what the .env files held in earlier sessions. A replaced key may still work, and lie in a log."""
        env_files = [path for path in self._watched if ENV_FILE.fullmatch(path.name)]
        contents = {content for path in env_files for content in self._read_past_contents(path)}
        variables = {pair for content in contents for pair in _parse_env_file(content.decode(errors="replace"))}
        secrets.add_variables(sorted(variables, key=str), private=True)

    def _search_for_tokens(self, secrets: Secrets) -> None:
        """Learn from the untracked files that hold nothing but a token."""
        for top in filter(None, [self._top, find_checkout(self._top)]):  # A command can copy the checkout's keys.
            self._learn_tokens(
                secrets, {path: token_files.read_token(path) for path in token_files.list_untracked(top)}
            )

    def _learn_tokens(self, secrets: Secrets, by_file: dict[Path, str]) -> None:
        """Learn the tokens that are all that some files hold, unless the agent wrote them."""
        space = self._workspace
        if not (found := {path: token for path, token in by_file.items() if token}):
            return
        the_users = (
            path for path in found if space.name(path) not in self.written and not is_within(path, space.scratch)
        )
        secrets.add_tokens({found[path]: path.name for path in itertools.islice(the_users, MOST_FILES)})

    def _note_the_repository(self) -> None:
        """Remember the commit at which the session began, and the edits made to tracked files since."""
        with contextlib.suppress(GitError):  # There may be no repository, or no commit yet.
            if find_repository_root(self._top):
                run = Git(self._top)
                self._commit = run.text("rev-parse", "--verify", self._public_commit)
                if self._began:
                    before = f"--before=@{int(self._began)}"
                    self._commit = run.text("rev-list", "-1", "--first-parent", before, "HEAD") or self._commit
                plain = ("--diff-filter=M", "--unified=0", "--no-textconv", "--no-ext-diff", "--ignore-submodules")
                self._uncommitted = run.text("diff", *plain, self._commit)
                by_file = re.split(r"(?m)^diff --git .* \w/(.*)\n", self._uncommitted)[1:]
                pairs = zip(by_file[::2], by_file[1::2], strict=True)
                self._edits_of_tests = "".join(patch for name, patch in pairs if file_kinds.TEST.search(name))

    def _search_for_private_files(self) -> None:
        """Start to watch the .env files, and the ignored files nearest the top of the repository."""
        root = self._workspace.root
        globs = [".env", ".env.*", "*.env", ".envrc", "!node_modules/", "!.git/", "!site-packages/"]
        found = ripgrep.list_files_named(root, globs, SEARCH_SECONDS, "--follow", "--max-depth=8")
        if checkout := find_checkout(self._top):  # A worktree has no copy of them, but the user may quote a value.
            found += ripgrep.list_files_named(checkout, globs, SEARCH_SECONDS, "--follow", "--max-depth=8")
        found += (file for folder in root.parents if is_within(folder, self._top) for file in folder.glob(".env*"))
        self._watch_env_files(path for path in [*found[:MOST_FILES], root / ".env"] if ENV_FILE.fullmatch(path.name))
        ignored = [self._top / name for name in git.list_ignored_files(self._top)]
        nearest = sorted(ignored, key=lambda path: len(path.parts))[:MOST_FILES]
        self._watched |= {path: self._watched.get(path, 0) for path in nearest}

    def _watch_env_files(self, env_files: Iterable[Path]) -> None:
        """Start to watch some .env files, but for those that were committed, which are public."""
        new = [path for path in env_files if path not in self._watched]
        if not new:
            return
        inside = [str(path.relative_to(self._top)) for path in new if is_within(path, self._top) and path.exists()]
        names = git.find_tracked(self._top, inside, self._commit) if self._commit else set()
        tracked = {self._top / name for name in names}
        self._watched |= {path: 0 for path in new if path not in tracked}

    def _read_changed(
        self, secrets: Secrets, times: dict[Path, int], private: bool, only: Iterable[Path] | None = None
    ) -> dict[Path, str]:
        """Learn from each file that has changed since its time in `times`, update that time, and return their texts.

        `only` limits which files are looked at.
        """
        variables: list[tuple[str, str | None]] = []
        texts = {}
        for path in list(times if only is None else only):
            try:
                status = os.stat(path)
                if status.st_ctime_ns == times[path]:
                    continue
                is_env_file = private and ENV_FILE.fullmatch(path.name)
                largest = LARGEST_SETTINGS if private and not is_env_file else LARGEST_FILE
                if not stat.S_ISREG(status.st_mode) or status.st_size > largest:
                    continue
                times[path] = status.st_ctime_ns
                texts[path] = text = files.load_text(path, errors="replace")
            except (OSError, ToolError):
                continue
            if is_env_file or (private and _ONLY_VARIABLES.fullmatch(text)):
                variables += _parse_env_file(text)
            if not is_env_file and "\0" not in text:
                secrets.add_text(text, private, is_named_so=bool(_OF_SECRETS.search(path.name)))
        if variables:
            secrets.add_variables(variables, private=True, lasting=True)
        return texts

    def _list_files_without_git(self) -> list[str]:
        found = ripgrep.list_files_named(self._top, ["!node_modules/", "!.git/", "!site-packages/"], SEARCH_SECONDS)
        return [str(path.relative_to(self._top)) for path in found]


def _shows_a_token(output: str) -> bool:
    """Return whether a line of some output ends in a random token.

    The user may have saved a key since the last search, and a wildcard may have reached it.
    """
    ends = (line.rpartition("\t")[2].rpartition(":")[2] for line in output[:100_000].split("\n"))
    return any(is_a_random_token(end) for end in ends if len(end) >= token_files.SIZES.start and " " not in end)


def _parse_env_file(text: str) -> Iterator[tuple[str, str | None]]:
    """Yield the names and values in a .env file.

    It is parsed whole, and then line by line: an old value that is commented out or overridden is secret too.
    So is a random word anywhere else in the file, as in a comment.
    """
    from dotenv import dotenv_values

    logging.getLogger("dotenv").addHandler(logging.NullHandler())  # It would report odd lines on the screen.
    parts = (text, *(line.lstrip("# ") for line in text.split("\n")[:2000] if "=" in line))
    pairs = [pair for part in parts for pair in dotenv_values(stream=io.StringIO(part), interpolate=False).items()]
    yield from pairs
    parsed = set(_list_words("\n".join(f"{name}={value}" for name, value in pairs if value)))
    words = [word for word in _list_words(text) if word not in parsed]
    yield from (("NOTE", word) for word in words if may_be_a_key(word) or ("://" in word and "@" in word))


def _list_words(text: str) -> list[str]:
    return [word.strip(".,;:()<>") for word in _WORD_OF_A_COMMENT.findall(text)]
