"""What counts as a secret, and masking it in a text."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator

from pleat.masking import alterations, forms, logins, pasted, private_keys, shapes, spans, spellings, values, words
from pleat.masking.fingerprints import Fingerprints
from pleat.masking.forms import Found
from pleat.masking.parts import SHORTEST, Parts
from pleat.masking.spans import Span
from pleat.masking.variables import Declared, list_declared, take_apart

KEY_MASK = "[redacted key]"
MOST_VALUES = 100  # of one text are learnt; a log may have thousands
MOST_LOOKED_UP = 5000  # values of one text, in the repository
LONGEST_CACHED = 100_000  # characters of a text whose masked form is kept
SHORTEST_PHRASE = 12  # characters. A password of so many letters is taken for no ordinary word.
SHORTEST_ALONE = 6  # characters of a password that is masked without its name
SHORTEST_ENCODED = 6  # characters. The base64 of a shorter value would turn up by chance.
_PEM_FRAME = re.compile(r"-{5,}END [A-Z0-9 ]+-----")
_WORD = re.compile(r"""[^\s"'=<>\[\]]+""")
_REST_OF_A_WORD = re.compile(r"\w*")


class Sources:
    """What a workspace knows of secrets. This base knows nothing."""

    def refresh(self, secrets: "Secrets") -> None:
        """Tell `secrets` of any file that has changed."""

    def find_public(self, values: set[str], is_declared: bool) -> set[str]:
        """Return the values that the repository's tracked files already hold, or that name a file in it."""
        return set()

    def is_ordinary_word(self, word: str) -> bool:
        """Return whether a word turns up in texts for reasons of its own, as "postgres" does."""
        return True


class Secrets:
    """A secret is declared by a variable or a private file, or has a secret's form where it shows."""

    def __init__(
        self,
        keys: Iterable[str] = (),
        unmasked: Iterable[str] = (),
        sources: Sources | None = None,
        fingerprints: Fingerprints | None = None,
        pasted_keys: pasted.PastedKeys | None = None,
    ) -> None:
        """`keys` are Pleat's own. `unmasked` has the names and the values that the user wants shown."""
        self.sources = sources or Sources()
        self._unmasked = set(unmasked)
        self._fingerprints = fingerprints
        self._pasted_keys = pasted_keys or pasted.PastedKeys()
        # These six are replaced, never changed, because threads read them.
        self._everywhere: dict[str, str] = {}  # each value's mask
        self._originals: dict[str, str] = {}  # the same, without the other spellings
        self._in_place: dict[tuple[str, re.Pattern[str]], str] = {}  # ordinary words, except beside their name
        self._words: dict[str, str] = {}  # those of them that are passwords or tokens
        self._encoded: dict[str, str] = {}  # by the base64 of each value
        self._key_lines: dict[str, str] = {}  # those of private keys
        self._parts = Parts()
        self._said: list[str] = []
        self._said_by_user: list[str] = []
        self._is_public: dict[str, bool] = {}
        self._is_committed = functools.cache(lambda value: bool(self.sources.find_public({value}, is_declared=True)))
        self._mask_once = functools.lru_cache(32)(lambda text, said, knowledge: self._mask_anew(text, said))
        for key in keys:
            self.add_key(key)

    # Learning

    def refresh(self) -> None:
        """Learn from any source that has changed."""
        self.sources.refresh(self)

    def add_key(self, key: str) -> None:
        """Mask one of Pleat's own keys from now on, however it is quoted or encoded."""
        self._add_original(key, KEY_MASK)
        self._everywhere = self._everywhere | dict.fromkeys(spellings.list_spellings(key), KEY_MASK)

    def add_variables(
        self, variables: Iterable[tuple[str, str | None]], private: bool = False, lasting: bool = False
    ) -> None:
        """Learn the secrets among some pairs of a name and a value.

        In a `private` file any value may be a secret. Elsewhere only a name or a password in an address tells.
        Those that are `lasting` stay secret in later sessions, even if they are committed.
        """
        declared: list[Declared] = []
        for name, value in variables:
            if value and not self._unmasked & {name, value}:
                declared += list_declared(name, value, private)
        self._add_declared(declared)
        if lasting and self._fingerprints:
            for name, value, _ in (each for each in declared if each.is_sure and each.value in self._originals):
                is_made_up = self._was_said(value) and not any(value in text for text in self._said_by_user)
                self._fingerprints.add("" if is_made_up else name, value)

    def add_text(self, text: str, private: bool = False, is_named_so: bool = False) -> None:
        """Learn what has a secret's form, so that it is masked too where it shows without its name.

        All random values of a `private` text are secrets if it holds one, or if its file `is_named_so`.
        """
        self._add_remembered(text)
        self.add_key_files(text)
        found = self._find_secrets_by_form(text)
        if private and (found or is_named_so):
            others = list(forms.find_random_values(text))
            shown = {each.value for each in others if self._unmasked & {each.name, each.value}}
            found += (each for each in others if each.value not in shown)
        strong = (each for each in found if len(each.value) >= 10 and not values.is_wordy(each.value))
        first = itertools.islice((each for each in strong if each.value not in self._key_lines), MOST_VALUES)
        self._add_declared([part for each in first for part in take_apart(each.name, each.value)])

    def add_key_files(self, text: str) -> None:
        """Learn each line of the private keys in a text, and their secret numbers.

        Those have no form of their own, so they are learnt where the whole key shows.
        """
        for key in shapes.PRIVATE_KEY.findall(text):
            lines = dict.fromkeys(shapes.BASE64_LINE.findall(key), KEY_MASK)
            if lines.keys() <= self._key_lines.keys():
                continue
            for line in lines:
                self._parts.add(line, KEY_MASK, is_shared=True)
            numbers = dict.fromkeys(private_keys.list_secret_numbers(key), KEY_MASK)
            for number in numbers:
                self._parts.add(number, KEY_MASK)
            self._add_encoded(lines, KEY_MASK)
            self._key_lines = self._key_lines | lines
            self._everywhere = self._everywhere | lines | numbers

    def add_tokens(self, tokens: dict[str, str]) -> None:
        """Learn the random tokens that are all that some private files hold, by the files' names."""
        wanted = {token: name for token, name in tokens.items() if not self._unmasked & {name, token}}
        for token in wanted.keys() - self._everywhere.keys() - self._list_public(set(wanted), is_declared=True):
            self._add_everywhere(token, _format_mask(wanted[token]))
            self._add_declared(take_apart(wanted[token], token))

    def note_said(self, text: str, by_user: bool) -> None:
        """Remember a text of the user's or the model's, so that no value in it is a secret by its form alone."""
        if text:
            self._said.append(text)
        if text and by_user:
            self._said_by_user.append(text)

    def note_pasted(self, message: str, question: str) -> None:
        """Remember the keys in a new message of the user's, even if this session never commits them."""
        self._add_pasted(pasted.list_in_message(message, question))

    def _add_pasted(self, keys: dict[str, str]) -> None:
        """Remember those of some keys that the repository did not have already."""
        if first := set(itertools.islice(keys, MOST_VALUES)):
            public = self._filter_public(sorted(first)) | self._list_public(first, is_declared=True)
            self._pasted_keys.add({key: keys[key] for key in first - public})

    def _add_remembered(self, text: str) -> None:
        """Learn the secrets of earlier sessions that show in a text."""
        for value, name in self._fingerprints.recognise(text).items() if self._fingerprints else ():
            if not self._unmasked & {name, value}:
                self._add_everywhere(value, _format_mask(name))

    def _add_declared(self, declared: list[Declared]) -> None:
        """Learn the values that are not public. A short word is masked only beside its name, in an address or alone."""
        if not (new := [each for each in declared if each.value not in self._everywhere]):
            return
        public = self._list_public({each.value for each in new}, is_declared=True)
        for name, value, kind in new:
            is_a_credential = kind in ("password", "token")
            places = [rf"""\b{re.escape(name)}["']?\s*[=:]\s*["']?""", r"\b[\w+]{1,30}://[^\s/:@]*:(?=\S{,200}@)"]
            if value in public and not (self._fingerprints and self._fingerprints.is_secret(value)):
                # The repository may have the word for another reason, as the company's name.
                if is_a_credential and not logins.STANDS_IN.fullmatch(value):
                    self._add_in_place(value, places, name)
                continue
            is_a_phrase = is_a_credential and len(value) >= SHORTEST_PHRASE
            if kind and (is_a_phrase or not values.is_wordy(value)):
                self._add_everywhere(value, _format_mask(name))
                continue
            if is_a_credential:
                self._add_encoded([value], _format_mask(name))
            if is_a_credential and len(value) >= SHORTEST_ALONE:
                self._words = self._words | {value: _format_mask(name)}
                places.append(r"(?<![\w.])" if value.isdigit() else rf"(?m:^(?={re.escape(value)}\r?$))")
            self._add_in_place(value, places, name)

    def _add_in_place(self, value: str, places: list[str], name: str) -> None:
        """Mask a value only after a match of one of some patterns."""
        pattern = re.compile(rf"({'|'.join(places)}){re.escape(value)}(?!\w)")
        self._in_place = self._in_place | {(value, pattern): _format_mask(name)}

    def _add_everywhere(self, value: str, mask: str) -> None:
        """Mask a value wherever it shows: quoted, encoded, or as one of its lines that is no ordinary text."""
        lines = (line for line in map(str.strip, value.split("\n")) if len(line) >= 40 or values.is_encoded(line))
        texts = [*spellings.list_spellings(value), *lines, *spellings.list_shell_remains(value)]
        self._add_original(value, mask)
        self._everywhere = dict.fromkeys(texts, mask) | self._everywhere

    def _add_original(self, value: str, mask: str) -> None:
        """Mask a value's parts and altered forms. Call it before `_everywhere` grows, which ends the cached masks."""
        self.add_key_files(value)
        # A private key has much in common with its public one, and its lines have just been added.
        self._parts.add(_PEM_FRAME.sub("", shapes.PRIVATE_KEY.sub("", value)), mask)
        self._originals = {value: mask} | self._originals
        self._add_encoded([value], mask)

    def _add_encoded(self, texts: Iterable[str], mask: str) -> None:
        """Mask the base64 of some values, but for those that are too short to be told from chance."""
        cores = (core for text in texts if len(text) >= SHORTEST_ENCODED for core in spellings.list_base64_cores(text))
        self._encoded = dict.fromkeys(cores, mask) | self._encoded

    def _list_public(self, texts: set[str], is_declared: bool) -> set[str]:
        """Return those that were committed before the session, line by line. A provider's real key never counts."""
        texts = {text for text in texts if all(map(shapes.is_an_example, shapes.PROVIDERS_KEY.findall(text)))}
        lines = {text: _list_lines(text) for text in texts}
        if not texts:
            return set()
        public = self.sources.find_public(set().union(*lines.values()), is_declared)
        return {text for text in texts if lines[text] <= public}

    def _filter_public(self, texts: list[str]) -> set[str]:
        """Return those of some undeclared values that are public. The answers are cached."""
        if not texts:
            return set()
        texts = list(dict.fromkeys(texts))[:MOST_LOOKED_UP]
        if unknown := set(texts) - self._is_public.keys():
            public = self._list_public(unknown, is_declared=False)
            self._is_public |= {text: text in public for text in unknown}
        return {text for text in texts if self._is_public[text]}

    # Masking

    def mask(self, text: str, said: bool = False) -> str:
        """Return a text with its secrets masked, after a fresh look at the sources.

        In what is `said` by the user or the model, only a known secret or a key's shape is masked.
        """
        self.refresh()
        return self.mask_as_known(text, said)

    def mask_as_known(self, text: str, said: bool = False) -> str:
        """Return a text with its secrets masked, without a look at the sources. This suits many texts in a row."""
        if len(text) <= 5:
            return make_valid_unicode(text)
        if len(text) > LONGEST_CACHED:
            return self._mask_anew(text, said)
        # A step masks one text several times. What is known only ever grows, so its size shows any change.
        knowledge = (len(self._everywhere), len(self._in_place), 0 if said else len(self._said))
        return self._mask_once(text, said, knowledge)

    def holds_one(self, text: str) -> bool:
        """Return whether a text has a known secret, or a key's shape."""
        return self.mask_as_known(text, said=True) != text

    def find_pasted(self, text: str) -> set[str]:
        """Return the keys in a text that are shown only because the user gave them."""
        messages = self._said_by_user
        keys = {key: name for key, name in pasted.list_by_form(text).items() if any(key in each for each in messages)}
        keys |= {key: name for each in messages for key, name in pasted.list_in_message(each).items() if key in text}
        self._add_pasted(keys)
        return {key for key, name in self._pasted_keys.find(text).items() if not self._unmasked & {name, key}}

    def holds_a_declared_one(self, text: str) -> bool:
        """Return whether a text has a secret that was learnt from a source. A key's shape alone does not count."""
        return any(True for _ in self._find_known(text))

    def _mask_anew(self, text: str, said: bool) -> str:
        """Mask a text in one go. Each search sees all of it, so that no mask can hide a secret from a search."""
        self._add_remembered(text)
        found = [*self._find_known(text), *self._find_parts(text), *self._find_by_shape(text)]
        if not said:
            found += self._find_words(text)
            found += map(_locate, self._find_secrets_by_form(text))
        return make_valid_unicode(spans.replace(text, spans.drop_those_in_masks(text, found)))

    def _find_known(self, text: str) -> Iterator[Span]:
        """Find the known secrets that are whole, in any spelling."""
        for value, mask in self._everywhere.items():
            if value in text:
                yield from self._find_value(text, value, mask)
        yield from alterations.find_in_base64(text, self._encoded)
        for value, mask in self._originals.items():
            yield from alterations.find_escaped(text, value, mask)
            yield from alterations.find_wrapped(text, value, mask)
        if dumped := self._originals | self._key_lines:
            yield from alterations.find_in_dumps(text, dumped)
            yield from alterations.find_in_hex(text, dumped)

    def _find_value(self, text: str, value: str, mask: str) -> Iterator[Span]:
        """Find one value. A longer word that was committed stays, as `accounts.Users` does beside `accounts.User`."""
        in_text = {
            span: value + _REST_OF_A_WORD.findall(text, span.end, span.end + 200)[0]
            for span in spans.find_all(text, value, mask)
        }
        public = self._filter_public([word for word in in_text.values() if word != value])
        return (span for span, word in in_text.items() if word not in public)

    def _find_parts(self, text: str) -> Iterator[Span]:
        """Find the parts of known secrets, but for those that the repository has for reasons of its own."""
        parts = [part for part in self._parts.find(text) if self._tells_more(part.shown)]
        public = self._filter_public([part.shown for part in parts])
        for part in parts:
            if part.shown not in public or self._is_committed(part.value):
                yield from part.spans

    def _tells_more(self, part: str) -> bool:
        """Return whether a part of a secret needs a mask. One that is a whole secret between some words has its own."""
        rest = part
        for value in sorted((value for value in self._originals if value in part), key=len, reverse=True):
            rest = rest.replace(value, " ")
        return part not in self._unmasked and (rest == part or words.count_random(rest) >= SHORTEST)

    def _find_by_shape(self, text: str) -> Iterator[Span]:
        """Find providers' keys, web tokens and private keys, but for examples and those that the user wants shown."""
        if not values.has_a_run(text, shapes.SHORTEST_RUN) and "PRIVATE KEY" not in text:
            return
        for key in shapes.PROVIDERS_KEY.finditer(text):
            if key[0] not in self._unmasked and not shapes.is_an_example(key[0]):
                yield Span(*key.span(), KEY_MASK)
        tokens = list(shapes.WEB_TOKEN.finditer(text))
        shown = self._unmasked | self._filter_public([token[0] for token in tokens])
        yield from (Span(*token.span(), KEY_MASK) for token in tokens if token[0] not in shown)
        for key in shapes.PRIVATE_KEY.finditer(text):
            yield from (Span(*line.span(), KEY_MASK) for line in shapes.BASE64_LINE.finditer(text, *key.span()))

    def _find_words(self, text: str) -> Iterator[Span]:
        """Find the secrets that could be words: beside their names, unless said or committed so, or if uncommon."""
        for (value, pattern), mask in self._in_place.items():
            for match in pattern.finditer(text) if value in text else ():
                if not any(match[0] in said for said in self._said) and not self._filter_public([match[0]]):
                    yield Span(match.end(1), match.end(), mask)
        for word, mask in self._words.items():
            if word in text and not self.sources.is_ordinary_word(word) and not self._was_said(word):
                yield from (
                    Span(*match.span(), mask) for match in re.finditer(rf"(?<!\w){re.escape(word)}(?!\w)", text)
                )

    def _find_secrets_by_form(self, text: str) -> list[Found]:
        """Return the values that stand where a secret would, unless they are unmasked, public or already said."""
        found = [each for each in forms.find_secrets(text) if not self._unmasked & {each.name, each.value}]
        texts = list(dict.fromkeys(each.value for each in found))
        shown = self._filter_public(texts) | set(filter(self._was_said, texts[:MOST_VALUES]))
        return [each for each in found if each.value not in shown]

    def _was_said(self, value: str) -> bool:
        """Return whether the user or the model has said a value, as a whole word."""
        return any(value in text and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text) for text in self._said)


def mask_by_form(text: str) -> str:
    """Mask all that has a secret's form, whoever has said it. This is for a text that may be cut or published."""
    return spans.replace(text, map(_locate, forms.find_secrets(text)))


def mask_random_words(text: str) -> str:
    """Mask all that has a secret's form, and each random word. This is for a text whose secrets are not yet known."""
    return _WORD.sub(lambda word: KEY_MASK if values.may_be_a_key(word[0]) else word[0], mask_by_form(text))


def _locate(found: Found) -> Span:
    return Span(found.start, found.start + len(found.value), _format_mask(found.name))


def make_valid_unicode(text: str) -> str:
    """Return a text with lone halves of surrogate pairs replaced, as UTF-8 cannot hold them."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _format_mask(name: str) -> str:
    """Return what stands in for a name's value: `db.password` gives `[redacted DB_PASSWORD]`."""
    words = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_").upper()
    return f"[redacted {words}]" if words else KEY_MASK


def _list_lines(value: str) -> set[str]:
    """Return a value's lines, without the numbers or the signs of a diff that a display has put before them."""
    if "\n" not in value:
        return {value}
    return {re.sub(r"^(\d+(\t|$)|[-+])", "", line).strip() for line in value.split("\n")} - {""}
