from more_itertools import seekable, time_limited


def test_relative_seek_counts_from_the_position():
    letters = seekable("abcdefgh")
    list(letters)
    letters.seek(2)
    letters.relative_seek(1)
    assert next(letters) == "d"
    letters.relative_seek(-3)
    assert next(letters) == "b"
    letters.relative_seek(-50)
    assert next(letters) == "a"


def test_no_time_takes_nothing():
    source = iter("xyz")
    limited = time_limited(0, source)
    assert list(limited) == []
    assert limited.timed_out
    assert next(source) == "x"
