"""Nested lists, tuples and dicts, taken apart and put together, and searches through objects."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CellType
from typing import Any

MAX_DEPTH = 100
CONTAINERS = (dict, list, tuple)
Path = tuple[Any, ...]  # the keys, positions and attributes that lead to an item
Children = Iterable[tuple[Any, Any]]  # each under its key or position


def children(item: Any) -> Children:
    if isinstance(item, dict):
        return item.items()
    return enumerate(item) if isinstance(item, list | tuple) else ()


def same_kind(sequence: Any, items: Iterable[Any]) -> Any:
    """A list or tuple like the given one, so that named results keep their names."""
    return getattr(sequence, "_make", type(sequence))(items)


def is_named_tuple(kind: type) -> bool:
    return issubclass(kind, tuple) and hasattr(kind, "_make")


# ---- trees of arrays, as users give them to the transforms


def map_leaves(function: Callable[..., Any], tree: Any, *others: Any, _depth: int = 0) -> Any:
    """A tree of `function(leaf, *the same leaf of the others)`. None holds no leaf."""
    if not isinstance(tree, CONTAINERS) or hasattr(tree, "tocsr"):  # a DOK matrix is a dict
        return None if tree is None else function(tree, *others)
    if _depth > MAX_DEPTH:
        raise ValueError(f"This structure contains itself, or nests over {MAX_DEPTH} levels deep.")
    for other in others:
        if _outline(other) != _outline(tree):
            raise ValueError(f"Structures differ: expected {_show(tree)}, got {_show(other)}.")
    items = {}
    for key, child in children(tree):
        matched = [other[key] for other in others] if others else ()
        items[key] = map_leaves(function, child, *matched, _depth=_depth + 1)
    return items if isinstance(tree, dict) else same_kind(tree, items.values())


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


# ---- the arguments of a NumPy call, which must be rebuilt exactly


def map_nested(function: Callable[[Any], Any], item: Any) -> Any:
    """As `map_leaves`, but it enters slices, and None and subclasses of containers are leaves."""
    kind = type(item)
    if kind is tuple or kind is list:
        return kind([map_nested(function, part) for part in item])
    if kind is dict:
        return {key: map_nested(function, part) for key, part in item.items()}
    if kind is slice:
        return slice(function(item.start), function(item.stop), function(item.step))
    if is_named_tuple(kind):
        return same_kind(item, map_nested(function, list(item)))
    return function(item)


def parts_of(item: Any) -> list[Any]:
    found: list[Any] = []
    map_nested(found.append, item)
    return found


# ---- objects that hold each other, perhaps in a circle


def walk(
    root: Any,
    inside: Callable[[Any], Children] = children,
    *,
    max_depth: float = float("inf"),
    every_path: bool = False,
    nearest_first: bool = False,
) -> Iterator[tuple[Path, Any]]:
    """The root and all that `inside` leads to, with their paths: lazily, and depth first.

    An item comes once, under its first path, or with `every_path` under each that has no circle.
    """
    yield (), root
    seen = {id(root): root}  # which keeps each alive, so that no id is used again
    pending: deque[tuple[Path, Iterator[tuple[Any, Any]], tuple[int, ...]]]
    pending = deque([((), iter(inside(root)), (id(root),))])
    postpone = pending.append if nearest_first else pending.appendleft
    while pending:
        above, remaining, holders = pending[0]
        for key, item in remaining:
            if not every_path and id(item) in seen:
                continue
            seen[id(item)] = item
            path = (*above, key)
            yield path, item
            if len(path) < max_depth and id(item) not in holders and (held := inside(item)):
                postpone((path, iter(held), (*holders, id(item))))
                break
        else:
            pending.popleft()


def closure_of(function: Any) -> dict[str, Any]:
    """The variables that a function closes over, without any that are not assigned yet."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if is_filled(cell)}


def is_filled(cell: CellType) -> bool:
    return cell != CellType()  # with an empty cell, no contents are compared


def dotted(path: Path) -> str:
    return ".".join(map(str, path))
