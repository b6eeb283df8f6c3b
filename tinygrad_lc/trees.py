"""Nested lists, tuples and dicts of arrays, taken apart and put together again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

MAX_DEPTH = 100


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any, _depth: int = 0) -> Any:
    """A tree of `function(leaf, *the same leaf of the others)`. None holds no leaf."""
    if not isinstance(tree, list | tuple | dict):
        return None if tree is None else function(tree, *others)
    if _depth > MAX_DEPTH:
        raise ValueError(f"This structure contains itself, or nests over {MAX_DEPTH} levels deep.")
    for other in others:
        if _outline(other) != _outline(tree):
            raise ValueError(f"Structures differ: expected {_show(tree)}, got {_show(other)}.")
    items = {
        key: map_leaves(function, tree[key], *[other[key] for other in others], _depth=_depth + 1)
        for key in (tree if isinstance(tree, dict) else range(len(tree)))
    }
    if isinstance(tree, dict):
        return items
    return same_kind(tree, items.values())


def _outline(tree: Any) -> Any:
    if isinstance(tree, dict):
        return tree.keys()
    return len(tree) if isinstance(tree, list | tuple) else None


def _show(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with keys {list(tree)}"
    return f"a sequence of {len(tree)}" if isinstance(tree, list | tuple) else "a single array"


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Any, new_leaves: Iterable[Any]) -> Any:
    supply = iter(new_leaves)
    return map_leaves(lambda _: next(supply), tree)


def same_kind(sequence: Any, items: Iterable[Any]) -> Any:
    """A list or tuple like the given one, so that named results keep their names."""
    return getattr(sequence, "_make", type(sequence))(items)
