from itertools import permutations

import pytest
from more_itertools import distinct_permutations


@pytest.mark.parametrize("r", [None, 2])
@pytest.mark.parametrize("items", [[None, "a", None, 3], [[1], "a", [1], {}]])
def test_each_arrangement_once(items, r):
    expected = {repr(arrangement) for arrangement in permutations(items, r)}
    assert sorted(map(repr, distinct_permutations(items, r))) == sorted(expected)
