import pytest

from soak import soak


@pytest.mark.slow
def test_a_short_soak(project):
    counts = soak(project, 240, seed=3, stop_every=50)
    assert counts["SIGKILL"]
    assert counts["SIGINT"]
    assert counts["compactions"]
    assert counts["/detach"]
