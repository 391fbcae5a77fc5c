import more_itertools as mi


def test_unique():
    assert list(mi.unique([[7], [2], [7], [5]])) == [[2], [5], [7]]
    assert [len(word) for word in mi.unique(["to", "a", "of", "the"], key=len, reverse=True)] == [3, 2, 1]


def test_reshape():
    assert list(mi.reshape(["abc", "def"], 2)) == [("a", "b"), ("c", "d"), ("e", "f")]


def test_totient():
    assert [mi.totient(n) for n in (1, 2, 13, 36, 1000)] == [1, 1, 12, 12, 400]
