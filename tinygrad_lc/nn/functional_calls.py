"""`functional_call`: a module, run with other values for its parameters and buffers."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinygrad_lc.arrays.conversion import real_array
from tinygrad_lc.engine.tensor import Tensor, wrap
from tinygrad_lc.nn.module import Module, borrowers
from tinygrad_lc.transforms.replacing import as_seen_here, call_with, turns
from tinygrad_lc.trees import children, map_nested

Place = tuple[Module, str]  # of a buffer
_buffers_lock = threading.RLock()


def functional_call(
    module: Module,
    parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)`, with these values, by name, in place of its own.

    Gradients flow to the values. What is not named stays as it is, unless `strict` refuses that.
    """
    if not isinstance(module, Module):
        raise TypeError(f"functional_call takes a Module first, not a {type(module).__name__}.")
    with turns:
        own, places = dict(module.named_parameters()), module._buffer_places()
    replacements: dict[Tensor, Any] = {}
    buffers: dict[Place, Any] = {}
    for name, value in _merged(parameters).items():
        if name in places:
            _checked(name, value, getattr(*places[name]))
            buffers[places[name]] = value
            continue
        parameter = own[name] if name in own else _under_another_name(module, name, own)
        if replacements.setdefault(parameter, value) is not value:
            raise ValueError(f"{name!r} is tied to a parameter that was given another value.")
    if strict:
        missing = [name for name, parameter in own.items() if parameter not in replacements]
        if missing := missing + [name for name, place in places.items() if place not in buffers]:
            raise ValueError(f"With strict=True, functional_call also needs values for {missing}.")

    names = {parameter: name for name, parameter in own.items()}
    values = {p: _checked(names[p], value, as_seen_here(p)[0]) for p, value in replacements.items()}
    args, kwargs = map_nested(
        lambda x: as_seen_here(x)[0] if isinstance(x, Tensor) and x in values else x,
        (args if isinstance(args, tuple) else (args,), dict(kwargs or {})),
    )
    return call_with(values, _with_buffers(buffers)(lambda: module(*args, **kwargs)))


def _merged(parameters: Any) -> dict[str, Any]:
    tables = parameters if isinstance(parameters, list | tuple) else [parameters]
    if not all(isinstance(table, Mapping) for table in tables):
        raise TypeError(
            "functional_call takes the values in a dict by name, such as "
            "dict(model.named_parameters()), or in a tuple of such dicts."
        )
    merged = {name: value for table in tables for name, value in table.items()}
    if len(merged) < sum(map(len, tables)):
        raise ValueError("functional_call was given the same name in two dicts.")
    return merged


def _under_another_name(module: Module, name: str, own: dict[str, Tensor]) -> Tensor:
    """A tied parameter is listed under its first name alone."""
    item: Any = module
    for key in str(name).split("."):
        inside = {str(position): child for position, child in children(item)}
        item = inside[key] if key in inside else getattr(item, key, None)
    if not any(item is parameter for parameter in own.values()):
        raise ValueError(f"The module has no parameter or buffer {name!r}. It has {list(own)}.")
    return item


def _checked(name: str, value: Any, like: Any) -> Tensor:
    if type(value).__module__.startswith("torch"):
        raise TypeError(f"{name!r} is PyTorch's tensor. Load those with load_state_dict.")
    tensor = value if isinstance(value, Tensor) else wrap(real_array(value).copy())
    if tensor.shape != like.shape:
        raise ValueError(f"{name!r} has shape {like.shape}, but was given shape {tensor.shape}.")
    return tensor if tensor.dtype.kind == "f" else tensor.astype(like.dtype)


@contextmanager
def _with_buffers(buffers: dict[Place, Any]) -> Iterator[None]:
    """As in PyTorch, what the module does to a buffer is done to the array that was given."""
    if not buffers:
        yield
        return
    with _buffers_lock:
        old = {place: getattr(*place) for place in buffers}
        buffers = {place: given for place, given in buffers.items() if given is not old[place]}
        owners = {id(owner) for owner, _ in buffers} - borrowers.keys()
        try:
            borrowers.update(dict.fromkeys(owners, threading.get_ident()))
            for place, given in buffers.items():
                setattr(*place, given)
            lent = {place: getattr(*place) for place in buffers}
            yield
            for place, given in buffers.items():
                now = getattr(*place)
                is_written = type(now) is np.ndarray and not np.array_equal(now, given)
                if (now is not lent[place] or is_written) and isinstance(given, np.ndarray):
                    given[...] = now
        finally:
            for place in buffers:
                setattr(*place, old[place])
            for owner in owners:
                borrowers.pop(owner, None)
