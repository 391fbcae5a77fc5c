"""Tests that stand in a source file: doctests, and Rust's test modules."""

import re

from pleat.history.review.blame import find_changed_blocks

_RUST_TESTS = re.compile(rb"[ \t]*#\[cfg\(test\)\]\s*(pub )?mod \w+ *\{")
_RUST_FENCE = re.compile(rb"[ \t]*//[/!] *```")
_DOCSTRING_END = re.compile(rb"""\s*($|\"\"\"|''')""")


def restore_inline_tests(old: bytes, new: bytes) -> bytes:
    """Return the new content of a file, with each change of a test's lines taken back. New tests stay."""
    old_lines, lines = old.splitlines(keepends=True), new.splitlines(keepends=True)
    of_tests = _find_test_lines(old_lines)
    if not of_tests:
        return new
    for block in reversed(find_changed_blocks(old_lines, lines)):
        added = (lines[n].strip() for n in block.new)
        only_marks = not block.old and block.old.start in of_tests and all(line[:2] == b"#[" for line in added)
        if only_marks or (block.old and of_tests.issuperset(n for n in block.old if old_lines[n].strip())):
            lines[block.new.start : block.new.stop] = old_lines[block.old.start : block.old.stop]
    return b"".join(lines)


def _find_test_lines(lines: list[bytes]) -> set[int]:
    """Return the indexes of the lines that belong to a doctest or to a Rust test module."""
    found: set[int] = set()
    in_doctest, in_fence, module_end = False, False, None
    for number, line in enumerate(lines):
        if line.lstrip().startswith(b">>> "):
            in_doctest = True
        elif _DOCSTRING_END.match(line):
            in_doctest = False
        if _RUST_TESTS.match(b"".join(lines[number : number + 2])):
            module_end = line[: len(line) - len(line.lstrip())] + b"}"
        is_fence = bool(_RUST_FENCE.match(line))
        in_fence ^= is_fence
        if in_doctest or in_fence or is_fence or module_end:
            found.add(number)
        if line.rstrip().endswith((b'"""', b"'''")):
            in_doctest = False
        if line.rstrip() == module_end:
            module_end = None
    return found
