import pytest

from tinygrad_lc.transforms import mapping
from tinygrad_lc.transforms.batcher import Batcher


@pytest.fixture
def loops(monkeypatch):
    """Each time that a whole function ran in a loop, and each op or rule that did."""
    seen, whole, one = [], mapping.in_a_loop, Batcher.loop
    monkeypatch.setattr(mapping, "in_a_loop", lambda *a: seen.append("whole") or whole(*a))
    monkeypatch.setattr(Batcher, "loop", lambda *a: seen.append(a[1].__name__) or one(*a))
    return seen
