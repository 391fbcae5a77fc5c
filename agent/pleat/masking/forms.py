"""The places in which a secret shows in any text: beside a telling name, or in an address."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from pleat.masking import logins, tables
from pleat.masking.names import classify_name_in_text, classify_variable_name, to_upper_snake_case
from pleat.masking.values import has_a_run, is_no_secret, is_noise, looks_random, may_be_a_key
from pleat.masking.words import count_random

_VALUE = r"""
    (?: \$?(?P<quotes>\"{3}|'{3})\s*(?P<long>(?s:.){1,4000}?)\s*(?P=quotes)
      | \\"(?P<escaped>[^"\\\n]{1,2000})\\"
      | \$?(?P<quote>["'`])(?P<quoted>(?:\\.|(?!(?P=quote))[^\\\n]){1,2000})(?P=quote)
      | \(\s*["'](?P<wrapped>(?:[^"'\n]{1,500}["']\s+["']){0,50}[^"'\n]{1,2000})["']\s*\)  # by a formatter
      | (?<=["']:)\r?\n[ \t]*"(?P<below>[^"\n]{1,2000})"(?!:)
      | [|>][-+]?\n[ \t]+(?P<block>\S[^\n]{0,2000})
      | (?P<bare>[^\s"'`][^\s"`]{0,2000})
    )"""
_VALUE_GROUPS = ("element", "long", "escaped", "quoted", "wrapped", "below", "block", "bare")
_SECRET_WORD = re.compile(r"pass|pw|secret|token|key|credential|auth|salt|webhook")
_NAME_START = re.compile(r"[\w.-]{0,60}\Z", re.ASCII)
_ASSIGNMENT = re.compile(
    rf"""(?P<name>[\w.-]{{1,100}}+)
    (?: >(?P<element>[^<>\n]{{1,2000}})</
      | (?: (?:\\?["']\]?)?(?:[ \t]*:[ \t]*[\w\[\]&]+(?=[ \t]+=[ \t]))?(?P<sign>[ \t]*(?:=>|:=|\?=|=(?!=)|:(?!:))[ \t]*)
          | (?<=[A-Z])["'],[ \t]*(?=["'])       # define('DB_PASSWORD', 'x')
          | (?<=[A-Z])["']?\n[ \t]+value:[ \t]+  # a variable in a Kubernetes manifest
        ){_VALUE}
    )""",
    re.VERBOSE,
)
# In any other syntax, only a value that could be nothing else counts: the first after the name and some punctuation.
_BETWEEN = (
    r"""(?: ?[=:] ?[\w.()\[\]"']{1,80} (?=\|\||\?\?|or )|\|\||\?\?|(?:or|value|default)\b"""  # before a default
    r"""|[\s"'=:,>\[\]{)]|</?\w+>|<!\[CDATA|<<-?\w+\n|&\w+ |(?<=\s)- )"""
)
_NEARBY = re.compile(rf"""(?P<name>[\w.-]{{1,100}}+){_BETWEEN}{{1,40}}+(?P<value>[^\s"'`<>,;\]}}]{{8,500}})""")
_TO_A_LONG_STRING = r"""(?:["'][\w.@-]{,15}["'],\s*){,5}(?:'[^'\n]{16}|"[^"\n]{16})"""
_BEFORE_STRINGS = re.compile(rf"(?P<name>[\w.-]{{1,100}}+)(?:{_BETWEEN}|\(){{1,40}}?(?={_TO_A_LONG_STRING})")
_STRING = re.compile(r"""\s{,80}(?P<quote>["'])(?P<value>(?:(?!(?P=quote)).){,2000})(?P=quote),?""")
_NEXT_IN_A_LIST = re.compile(r"""["'],\s*["'](?P<value>[^\s"']{8,500})""")
# A name alone on its line, and what is indented or listed below it, as in YAML or JSON.
_BLOCK = re.compile(
    r"""(?P<indent>[ \t]*)["']?(?P<name>[\w.-]{1,100})["']? ?[:=][ \t]*[\[{]?\r?\n"""
    r"""(?P<lines>(?:(?P=indent)[ \t-].*\n?){1,50})"""
)
_END_OF_AN_ITEM = re.compile(r"""(?m)(?:^[ \t]*(?:- )?|: )["']?(?P<value>[^\s"',]{12,2000})["']?,?[ \t]*(?:#.*)?\r?$""")
_OF_AN_IDENTIFIER = re.compile(
    r"""(?:(?<!secret)[\W_](?:id|arn|name|uses|image|rev|hash|sha\d+)|Id|ID|Arn|Name)["']?:\Z"""
)
_NO_KEY = re.compile(r"://|^sha\d+[-:]|^[\w.]+\(.*\)$")  # an address, a checksum or a call
_ANY_STRING = re.compile(r"""(["'])(?P<value>[^\s"']{12,500})\1(?!:)""")
_ANY_ASSIGNMENT = re.compile(rf"""(?m)^[ \t]*(?:export[ ])?["']?(?P<name>[\w.-]+)["']?[ \t]*[=:][ \t]*{_VALUE}""", re.X)
# A key file's lines are of one width. They are known without the heading, as when a range of the file is read.
_KEY_LINE = re.compile(r"(?m)(?<![\w+/])(?:[A-Za-z0-9+/]{64}|[A-Za-z0-9+/]{70})$")

_PHRASE = re.compile(r"[a-z]+( [a-z\d]+){2,7}$", re.M)
_NAME_IN_CODE = re.compile(r"[-*&!@:]{0,2}[A-Za-z_$][\w$]*([?!]?(\.|->|::)[A-Za-z_]\w*)*[.:,;)}\]]*")
_EXPRESSION = re.compile(
    r"[-+*&!@:]{0,2}[\w.$?>-]*(?:[(\[{<](?:.*[)\]}>,;:'(]|[\w.]*))|\w{1,2}'.*|.*[,(]|[a-z_]\w*(\.[a-z_]\w*)+\W*|[A-Z_]+|&\w+"
)
_SIGN_OF_CODE = re.compile(
    r"(?m)^[-+\d\s]*(def|class|import|from \S+ import|func|fn|function|const|let|return)\b|self\."
)


class Found(NamedTuple):
    name: str
    value: str
    start: int


@functools.lru_cache(8)  # One output is searched when it is read, when it is learnt from, and when it is saved.
def find_secrets(text: str) -> tuple[Found, ...]:
    """Return the values that stand where a secret would."""
    lowered = text.lower() if text.isascii() else text.encode("ascii", "replace").decode().lower()
    found = list(_find_values_of_secret_names(text, lowered))
    found += map(Found._make, tables.find_in_columns(text, (word.start() for word in _SECRET_WORD.finditer(lowered))))
    found += map(Found._make, logins.find_in_places(text, lowered))
    return (*found, *_list_key_lines(text))


def _list_key_lines(text: str) -> list[Found]:
    """Return the lines of base64 that are as wide as those of a key file, if there are several."""
    if not has_a_run(text, 64):
        return []
    lines = [line for line in _KEY_LINE.finditer(text) if _has_digits_and_both_cases(line[0])]
    return [Found("", line[0], line.start()) for line in lines] if len(lines) > 1 else []


def _has_digits_and_both_cases(text: str) -> bool:
    return bool(re.search(r"\d", text)) and text != text.upper() and text != text.lower()


def find_random_values(text: str) -> Iterator[Found]:
    """Yield the assigned values and the strings that look like keys, whatever their names."""
    for found in map(_extract_value, _ANY_ASSIGNMENT.finditer(text)):
        if (looks_random(found.value) or may_be_a_key(found.value)) and not re.search(r"\s|://", found.value):
            yield found
    for string in _ANY_STRING.finditer(text):
        if _is_a_random_string(string["value"], shortest=12) and not _NO_KEY.search(string["value"]):
            yield Found("", string["value"], string.start("value"))


def _is_a_random_string(value: str, shortest: int) -> bool:
    """Return whether a string is a key, and does not only have one in it as a path or an address may."""
    is_a_key = len(value) >= shortest and may_be_a_key(value) and count_random(value) > len(value) // 2
    return is_noise(value) or (is_a_key and not is_no_secret(value) and not re.search(r"://|\s", value))


def _find_values_of_secret_names(text: str, lowered: str) -> Iterator[Found]:
    """Yield the secrets that follow a name with a telling word in it, such as `db_password`."""
    position = block_end = 0
    while word := _SECRET_WORD.search(lowered, position):
        name_start = _NAME_START.search(text, max(word.start() - 60, 0), word.start())
        position = word.end()
        if not name_start:
            continue
        if name_start.start() >= block_end and (block := _match_block(text, name_start.start())):
            block_end = block.end()
            yield from _find_keys_in_block(block)
        for found in _find_values_after_name(text, name_start.start()):
            position = max(position, found.start + len(found.value))
            yield found


def _match_block(text: str, name_start: int) -> re.Match[str] | None:
    """Return the block that a telling name opens, if it opens one."""
    line_start = text.rfind("\n", max(name_start - 80, 0), name_start) + 1
    block = _BLOCK.match(text, line_start)
    return block if block and block.start("name") == name_start and _classify_loosely(block["name"]) else None


def _find_keys_in_block(block: re.Match[str]) -> Iterator[Found]:
    for item in _END_OF_AN_ITEM.finditer(block.string, *block.span("lines")):
        value = item["value"]
        is_public = _OF_AN_IDENTIFIER.search(block.string, max(item.start() - 12, 0), item.start() + 1)
        if may_be_a_key(value) and not (is_public or is_no_secret(value) or _NO_KEY.search(value)):
            yield Found(block["name"], value, item.start("value"))


def _find_values_after_name(text: str, start: int) -> Iterator[Found]:
    """Yield the secrets that belong to the name at `start`: the one assigned to it, or else those right after it."""
    if assignment := _ASSIGNMENT.match(text, start):
        found = _extract_value(assignment)
        if _is_a_secret(found, assignment):
            yield found
            return
    yield from _find_quoted_keys(text, start)
    match = _NEARBY.match(text, start)
    if not match:
        return
    name = match["name"]
    kind = _classify_loosely(name)
    if not kind:
        return
    while match and _is_surely_a_secret(match["value"], kind):
        yield Found(name, match["value"], match.start("value"))
        match = _NEXT_IN_A_LIST.match(text, match.end())


def _find_quoted_keys(text: str, start: int) -> Iterator[Found]:
    """Yield the random strings that are assigned to the name at `start`, alone or in a list, whatever their signs."""
    opening = _BEFORE_STRINGS.match(text, start)
    if not opening or not _classify_loosely(opening["name"]):
        return
    is_one_of_a_list = re.fullmatch(r"""["'],\s*""", text[opening.end("name") : opening.end()])
    if is_one_of_a_list and not opening["name"].isupper():
        return
    position = opening.end()
    while string := _STRING.match(text, position):
        value, position = string["value"], string.end()
        if _is_a_random_string(value, shortest=16):
            yield Found(opening["name"], value, string.start("value"))


def _classify_loosely(name: str) -> str:
    """Return the kind of secret that a name holds. One such as `SECRET_KEY_OLD` counts, but only for a random value."""
    if kind := classify_name_in_text(name):
        return kind
    is_about_one = re.search(r"_(ID|ARN|HASH|SHA\d*|DIGEST|ADDRESS)S?$", to_upper_snake_case(name))
    return "key" if classify_variable_name(name) in ("password", "token") and not is_about_one else ""


def _is_surely_a_secret(value: str, kind: str) -> bool:
    """Return whether a value mixes letters and digits as no name does, with no sign of code, a path or a stand-in."""
    if (
        is_no_secret(value)
        or re.search(r"[(\[{]|^[-./~]|=[^=]|\.[a-z]{1,4}\b|::", value)
        or not re.search(r"[A-Za-z]", value)
    ):
        return False
    if re.search(r"[a-z]Key\b|[a-z]{4}_[a-z]{4}", value):  # It is the name of a type or a function.
        return False
    digits = len(re.findall(r"\d+", value))
    is_a_password = kind == "password" and digits > 0 and bool(re.search(r"[!@#$%^&*+]|^[A-Za-z]+\d{2,}$", value))
    is_a_password |= kind == "password" and digits > 1 and may_be_a_key(value)
    return is_a_password or (digits > 1 and len(value) >= 16 and looks_random(value))


def _extract_value(match: re.Match[str]) -> Found:
    """Return the name and the value of a matched assignment, without the value's quotes."""
    groups = match.groupdict()
    group = next(name for name in _VALUE_GROUPS if groups.get(name))
    value = match[group]
    if group == "bare":  # It ends where the next setting of an address or a connection string begins.
        value = re.split(r"[;&](?=[\w ]+=)|\\n|[;')]+$", value)[0]
        is_a_whole_line = not match.string[max(match.start() - 80, 0) : match.start()].rpartition("\n")[2].strip()
        if is_a_whole_line and (phrase := _PHRASE.match(match.string, match.start(group))):
            value = phrase[0]
    return Found(match["name"], value, match.start(group))


def _is_a_secret(found: Found, match: re.Match[str]) -> bool:
    """Return whether a matched assignment gives a secret, and not code, a label or a harmless setting."""
    name, value = to_upper_snake_case(found.name), re.sub(r"""["']\s+["']""", "", found.value)  # Python joins those.
    is_a_variable = match["sign"] == "=" and (found.name.isupper() or found.name.startswith("--"))
    kind = classify_variable_name(found.name) if is_a_variable else classify_name_in_text(found.name)
    is_a_folder = name == "PWD" and "/" in value
    if not kind or not value or is_no_secret(value) or is_a_folder or not _is_an_assignment(found, match):
        return False
    if match["bare"]:
        if is_a_variable and _is_a_call(value):
            return False
        if not is_a_variable and (found.name == "PASS" or _is_code(found, match.string)):
            return False
    is_a_label = set(name.split("_")) & set(to_upper_snake_case(value).split("_")) or re.match(r"[A-Z]\w* [a-z]", value)
    if is_a_label and not is_a_variable and not re.search(r"[\d#%&*+/=@^]", value):
        return False  # as in "password": "Enter your password"
    if kind == "password":
        return len(value) > 3
    is_surely_one = kind == "token" and (is_a_variable or name != "TOKEN")  # `token` alone may be a parser's.
    is_one_word = len(value) >= 8 and " " not in value
    is_random = looks_random(value) or _is_a_random_string(value, shortest=16)
    return is_noise(value) or (is_one_word and (is_surely_one or is_random))


def _is_an_assignment(found: Found, match: re.Match[str]) -> bool:
    """Return whether a match really gives its name a value, and does not only look as if it did."""
    sign, text = match["sign"] or "", match.string
    if match["bare"] and ":" in sign:  # A search or a compiler names a file so: secret.py:12.
        return sign != ":"
    is_a_pair = not sign and text.startswith(",", match.end("name") + 1)
    is_in_a_call = text.endswith(("(", "( "), 0, match.start() - 1)
    return not is_a_pair or is_in_a_call  # Outside a call, it is two items of a list.


def _is_a_call(value: str) -> bool:
    """Return whether a value looks like a call, a subscript or an argument: `getenv(x)`, `env[x]` or `x,`."""
    return bool(re.fullmatch(r"[\w.]+[(\[].*|.*,", value))


def _is_code(found: Found, text: str) -> bool:
    """Return whether a value with no quotes is an expression, a name in a program, or the start of a sentence."""
    value, end = found.value, found.start + len(found.value)
    is_in_a_program = bool(_SIGN_OF_CODE.search(text, max(found.start - 1500, 0), end + 1500))
    if _EXPRESSION.fullmatch(value) or (is_in_a_program and re.search(r"[ (\[{]", value)):
        return True
    if not _NAME_IN_CODE.fullmatch(value) or len(re.findall(r"\d+", value)) > 2:
        return False
    is_alone = re.match(r"[ \t]*(#.*)?$|[;&][\w ]+=", text[end : end + 200], re.M)
    is_a_statement = text.startswith(";", end) and text[found.start - 1] == " "
    is_prose = not is_alone and not text.startswith(";", end) and not re.search(r"\d", value)
    return is_prose or is_a_statement or is_in_a_program
