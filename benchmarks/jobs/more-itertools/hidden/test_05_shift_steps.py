import pytest
from more_itertools import circular_shifts


def words(text, steps):
    return ["".join(shift) for shift in circular_shifts(text, steps=steps)]


def test_steps():
    assert words("abcdef", 2) == ["abcdef", "cdefab", "efabcd"]
    assert words("abcdef", 4) == ["abcdef", "efabcd", "cdefab"]
    assert words("abc", -1) == ["abc", "cab", "bca"]
    with pytest.raises(ValueError):
        words("abc", 0)


def test_is_an_iterator():
    shifts = circular_shifts("ab")
    assert next(shifts) == ("a", "b")
    assert list(shifts) == [("b", "a")]
