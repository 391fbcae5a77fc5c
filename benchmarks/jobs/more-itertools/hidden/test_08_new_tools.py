import more_itertools as mi
import pytest


def test_classify_unique():
    result = list(mi.classify_unique([[1], [1], [2], [1]]))
    assert result == [([1], True, True), ([1], False, False), ([2], True, True), ([1], True, False)]
    assert list(mi.classify_unique([4, -4], key=abs)) == [(4, True, True), (-4, False, False)]


def test_filter_map():
    assert list(mi.filter_map({"a": 0, "c": 5}.get, "abc")) == [0, 5]


def test_iter_suppress():
    assert list(mi.iter_suppress(map(int, "12x3"), KeyError, ValueError)) == [1, 2]
    with pytest.raises(ValueError):
        list(mi.iter_suppress(map(int, "12x3"), KeyError))


def test_join_mappings():
    joined = mi.join_mappings(price={"tea": 3, "jam": 4}, stock={"tea": 9})
    assert joined == {"tea": {"price": 3, "stock": 9}, "jam": {"price": 4}}
    assert type(joined) is dict
