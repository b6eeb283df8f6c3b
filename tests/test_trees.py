import itertools
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import tinygrad_lc as tg
from tinygrad_lc.transforms.argnums import positions
from tinygrad_lc.transforms.vectors import joined, places, split
from tinygrad_lc.trees import leaves, map_nested, parts_of, walk

Point = namedtuple("Point", "x y")


def paths(root, **options):
    return ["".join(map(str, path)) for path, _ in walk(root, **options)]


def test_a_call_s_arguments_have_other_leaves_than_a_tree_of_arrays():
    ordered = OrderedDict(a=4)
    tree = [Point(1, None), {"k": slice(2, 3)}, ordered]
    assert leaves(tree) == [1, slice(2, 3), 4]
    assert parts_of(tree) == [1, None, 2, 3, None, ordered]
    rebuilt = map_nested(lambda part: part, tree)
    assert rebuilt == tree
    assert type(rebuilt[0]) is Point


def test_walk_orders_and_depth():
    tree = {"a": [[1.5], 2.5], "b": (3.5,)}
    assert paths(tree) == ["", "a", "a0", "a00", "a1", "b", "b0"]
    assert paths(tree, nearest_first=True) == ["", "a", "b", "a0", "a1", "b0", "a00"]
    assert paths(tree, max_depth=1) == ["", "a", "b"]


def test_walk_on_shared_items_and_circles():
    shared = [1.5]
    tree = {"a": shared, "b": shared}
    tree["c"] = tree
    assert paths(tree) == ["", "a", "a0"]
    assert paths(tree, every_path=True) == ["", "a", "a0", "b", "b0", "c"]


def test_walk_is_lazy():
    endless = walk(0, lambda _: ((n, object()) for n in itertools.count()), nearest_first=True)
    assert [path for path, _ in itertools.islice(endless, 3)] == [(), (0,), (1,)]


def test_arrays_are_joined_row_by_row_and_split_again():
    arrays = [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.zeros((0, 2)), np.float64(7)]
    vector = joined(arrays)
    assert vector.tolist() == [0, 3, 1, 4, 2, 5, 7]
    assert places(arrays) == [slice(0, 6), slice(6, 6), slice(6, 7)]
    for piece, array in zip(split(vector, arrays), arrays, strict=True):
        assert np.array_equal(piece, array)
    assert joined([]).shape == (0,)


def test_flatten_is_differentiable_in_float64():
    def f(x):
        vector, _ = tg.flatten({"a": x, "b": [2, x.T]})
        assert vector.dtype == np.float64
        return vector @ np.arange(9)

    assert tg.grad(f)(np.ones((2, 2), np.float32)).tolist() == [[5, 8], [8, 11]]


def test_positions():
    assert positions(-1, 3) == [2]
    assert positions((2, 0), 3) == [2, 0]
    assert positions((), 0) == []
    with pytest.raises(TypeError, match="has 3 positional"):
        positions(3, 3)
    with pytest.raises(ValueError, match="twice"):
        positions((0, -3), 3)
