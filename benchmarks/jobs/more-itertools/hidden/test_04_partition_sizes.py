from more_itertools import set_partitions


def shapes(items, **options):
    return sorted(sorted(map(len, partition)) for partition in set_partitions(items, **options))


def test_bounds():
    assert shapes("wxyz", min_size=2) == [[2, 2]] * 3 + [[4]]
    assert shapes("xyz", max_size=2) == [[1, 1, 1]] + [[1, 2]] * 3
    assert shapes("vwxyz", k=2, min_size=2, max_size=3) == [[2, 3]] * 10


def test_crossed_bounds():
    assert shapes("wxyz", min_size=3, max_size=2) == []
