"""Reading X and y, each of which is one array, or a tuple or a dict of arrays."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.engine.tensor import Tensor
from tinygrad_lc.nn.inputs import unmasked
from tinygrad_lc.nn.module import Module
from tinygrad_lc.trees import CONTAINERS, leaves, same_kind, walk

Data = Any  # an array, or a tuple or a dict of arrays, with a row for each sample


def as_array(item: Any) -> Any:
    if is_sparse(item):
        return item.tocsr()  # the format whose rows are quick to pick
    return item if isinstance(item, Tensor) else np.asarray(unmasked(item))


def read_inputs(model: Module, X: Any, name: str) -> Data:
    """A tuple is the model's arguments if `forward` takes as many. Otherwise it lists rows."""
    are_arguments = isinstance(X, tuple) and _are_arguments(model, X)
    hint = "Several inputs go in a tuple or a dict, with one for each argument of forward."
    if not (are_arguments or isinstance(X, Mapping) or _takes(model, 1)):
        raise TypeError(f"{name} does not fit forward{inspect.signature(model.forward)}. {hint}")
    return _read(X, are_arguments, name, hint)


def read_targets(y: Any, rows: int, output: Data, name: str) -> Data:
    """A tuple of arrays is several targets, unless it has one for each row of a single output."""
    if y is None:
        raise TypeError(f"{name} is None. If the loss needs no targets, pass the inputs again.")
    are_several = isinstance(y, tuple) and _holds_arrays(y)
    if are_several and len(y) == rows and not isinstance(output, CONTAINERS):
        are_several = _differ_in_shape(y)
    return _read(y, are_several, name, "Several targets go in a tuple or a dict.")


def _read(data: Any, is_several: bool, name: str, hint: str) -> Data:
    if isinstance(data, Mapping) and not hasattr(data, "shape"):  # as SciPy's dok_array has
        data = {key: None if item is None else as_array(item) for key, item in data.items()}
    elif is_several:
        data = same_kind(data, [None if item is None else as_array(item) for item in data])
    else:
        try:
            data = as_array(data)
        except ValueError as error:
            raise ValueError(f"The items of {name} differ in shape. {hint}") from error
    return data


def _are_arguments(model: Module, X: tuple[Any, ...]) -> bool:
    if len(X) < 2 or not _takes(model, len(X)):
        return False
    if not _takes(model, 1):
        return True
    parameters = inspect.signature(model.forward).parameters.values()
    takes_any_number = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return _holds_arrays(X) and (not takes_any_number or _differ_in_shape(X))


def _differ_in_shape(items: tuple[Any, ...]) -> bool:
    return len({np.shape(item) for item in items}) > 1


def _holds_arrays(items: tuple[Any, ...]) -> bool:
    return any(getattr(item, "shape", ()) for item in items)


def _takes(model: Module, count: int) -> bool:
    try:
        inspect.signature(model.forward).bind(*range(count))
    except TypeError:
        return False
    return True


def named_arrays(name: str, data: Data) -> dict[str, Any]:
    """Each array under the words that a user would write for it, such as X['mask']."""
    return {
        name + "".join(f"[{key!r}]" for key in path): item
        for path, item in walk(data, every_path=True)
        if item is not None and not isinstance(item, CONTAINERS)
    }


def check_lengths(arrays: Mapping[str, Any]) -> None:
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or lengths & {(), (0,)}:
        found = ", ".join(f"{name} has shape {array.shape}" for name, array in arrays.items())
        raise ValueError(
            "Expected arrays with the same number of rows, at least one, but "
            f"{found or 'got none'}."
        )


def row_count(data: Data) -> int:
    if type(data) is np.ndarray:  # this runs twice in a compiled step of some ten microseconds
        return len(data)
    return (leaves(data)[0] if isinstance(data, CONTAINERS) else data).shape[0]


def called(model: Module, x: Data) -> Any:
    if isinstance(x, dict):
        return model(**x)
    return model(*x) if isinstance(x, tuple) else model(x)
