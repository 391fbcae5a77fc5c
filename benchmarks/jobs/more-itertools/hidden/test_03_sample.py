import pytest
from more_itertools import sample


def test_counts():
    assert sorted(sample("xyz", 9, counts=iter([2, 0, 3]))) == list("xxzzz")
    assert sample("xy", 3, counts=[0, 40]) == list("yyy")
    with pytest.raises(TypeError):
        sample("xy", 1, weights=[1, 1], counts=[1, 1])


@pytest.mark.parametrize("weights", [None, [1, 2, 3]])
def test_small_population(weights):
    assert sorted(sample("xyz", 4, weights)) == list("xyz")
    assert sorted(sample("xyz", 3, weights, strict=True)) == list("xyz")
    with pytest.raises(ValueError):
        sample("xyz", 4, weights, strict=True)


def test_negative_size():
    with pytest.raises(ValueError):
        sample("xyz", -2)
