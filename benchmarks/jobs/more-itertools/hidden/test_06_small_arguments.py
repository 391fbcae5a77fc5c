import pytest
from more_itertools import UnequalIterablesError, all_equal, batched, iter_index, sort_together


def test_batched():
    assert list(batched(range(4), 2, strict=True)) == [(0, 1), (2, 3)]
    assert list(batched(range(3), 2)) == [(0, 1), (2,)]
    with pytest.raises(ValueError):
        list(batched(range(3), 2, strict=True))


def test_sort_together():
    assert sort_together([[2, 1], "ab"], strict=True) == [(1, 2), ("b", "a")]
    with pytest.raises(UnequalIterablesError):
        sort_together([[2, 1], "abc"], strict=True)


def test_all_equal():
    assert all_equal([3, -3, 3], key=abs)
    assert not all_equal([3, -4], key=abs)


@pytest.mark.parametrize("kind", [str, list, iter])
def test_iter_index(kind):
    assert list(iter_index(kind("o-o-o-o"), "o", 1, stop=6)) == [2, 4]
