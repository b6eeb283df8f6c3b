"""What an op does with arguments that are not tensors: make them arrays, and keep them safe."""

import copy
import inspect
from collections.abc import MutableSequence, Sequence
from dataclasses import is_dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from tinygrad_lc.arrays.advice import refuse_pytorch_keywords
from tinygrad_lc.arrays.conversion import is_tracked, real_array
from tinygrad_lc.arrays.matrices import is_sparse
from tinygrad_lc.arrays.objects import Kept, has_state, is_table, twin_of
from tinygrad_lc.arrays.snapshots import snapshot
from tinygrad_lc.arrays.standins import StandIn
from tinygrad_lc.engine.graph import is_recording
from tinygrad_lc.engine.hooks import interpreter
from tinygrad_lc.engine.op import Op
from tinygrad_lc.engine.tensor import Tensor, unwrap
from tinygrad_lc.trees import same_kind

IMMUTABLE = frozenset(
    {bool, int, float, str, slice, type(None), type(...)}
    | {np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]}
)
_TENSOR_LIKE = (Tensor, StandIn)
_UNDERSTOOD = (np.ndarray, int, float, StandIn)  # whose operators mean what rules assume


def prepare(
    op: Op, args: Any, values: list[Any], parents: list[Any], settings: dict[str, Any]
) -> bool:
    """Make an op's arguments numbers and arrays that nobody can change behind its back.

    A list that holds tensors is stacked into one, and the answer says whether there was any.
    """
    if "dim" in settings and op.is_built_in:
        refuse_pytorch_keywords(f"{op.name}()", settings)
    for name, value in settings.items():
        if type(value) not in IMMUTABLE:
            settings[name] = _kept(op, value, name)
    stacked, raw_arrays = False, []
    for position, value in enumerate(values):
        if value is not args[position] or type(value) in IMMUTABLE:  # a tensor's, or a number
            continue
        if type(value) is not np.ndarray:
            if op.elementwise and has_own_arithmetic(value):
                _refuse_to_convert(op, value, args)
            value = operand(value)
            if isinstance(value, Tensor):
                (value, parents[position]), stacked = unwrap(value), True
            elif not isinstance(value, _UNDERSTOOD):
                value = _foreign(op, position, value)
            values[position] = value
        if isinstance(value, np.ndarray):
            raw_arrays.append(position)
    if raw_arrays and any(parents) and is_recording.get():
        for position in raw_arrays:  # its owner may change it before backward()
            values[position] = snapshot(values[position])
    return stacked


def _foreign(op: Op, position: int, value: Any) -> Any:
    """An argument that is no array or number, such as a dict or a sparse matrix."""
    if op.is_built_in:
        return real_array(value)  # its own * or @ may not be what our rules assume
    return _kept(op, value, op.argument(position))


def _kept(op: Op, value: Any, name: str) -> Any:
    """What a node holds in place of a setting, or of an argument that is no array."""
    if _copies_objects(op) and has_state(value) and not (_is_record(value) or is_table(value)):
        return Kept(value)
    return frozen_setting(value, name, op)


def _copies_objects(op: Op) -> bool:
    return not (op.is_built_in or interpreter.get())  # what may be compiled cannot change


def _is_record(value: Any) -> bool:
    kind = type(value)
    return (kind is SimpleNamespace or is_dataclass(kind)) and hasattr(value, "__dict__")


def has_own_arithmetic(item: Any) -> bool:
    """Whether this is another library's array, to which NumPy would leave a ufunc (NEP 13)."""
    if not hasattr(type(item), "__array_ufunc__") or isinstance(item, _TENSOR_LIKE):
        return False
    return type(item).__array_ufunc__ is not np.ndarray.__array_ufunc__


def _refuse_to_convert(op: Op, array: Any, args: Any) -> None:
    """Raise where NumPy would use the array's own arithmetic. Our callers catch it, to defer."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    if not (tensors and op.is_built_in) or op.name == "where":  # np.where ignores labels too
        return
    has_labels = any(hasattr(array, name) for name in ("iloc", "dims", "coords"))
    if has_labels or not any(map(is_tracked, tensors)):
        raise TypeError(
            f"{op.name} of a tensor and a {type(array).__name__} would drop the labels, and pair "
            f"the entries by position. Put the {type(array).__name__} in the order that you mean, "
            "and pass .to_numpy() of it."
        )


def bind(op: Op, args: Any, settings: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Sort out a call that names an array, leaves one out, or gives a setting by position."""
    if op.arity < len(args) and op.arity < len(op.arguments):  # the rest are *arrays
        return args, settings
    args, signature = tuple(args), inspect.signature(op)
    names = [name for name, p in signature.parameters.items() if p.kind is p.KEYWORD_ONLY]
    by_position = dict(zip(names, args[op.arity :], strict=False))
    args = args[: op.arity] + args[op.arity + len(by_position) :]
    try:
        bound = signature.bind(*args, **by_position, **settings)
    except TypeError as error:
        refuse_pytorch_keywords(f"{op.name}()", settings.keys() - signature.parameters.keys())
        raise TypeError(f"{op.name}(): {error}") from None
    bound.apply_defaults()
    return bound.args, bound.kwargs


def operand(data: Any) -> Any:
    """Lists and other array-likes as an array, or as one tensor if they hold any.

    Python numbers stay as they are, so that they do not turn float32 into float64.
    """
    if type(data) in IMMUTABLE or type(data) is np.ndarray or isinstance(data, _TENSOR_LIKE):
        return data
    if isinstance(data, list | tuple):
        return np.stack([operand(item) for item in data]) if holds_tensor(data) else np.array(data)
    if isinstance(data, range | complex) or hasattr(data, "__array__"):
        return real_array(data)
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):  # such as a deque
        return operand(list(data))
    return data


def holds_tensor(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return not IMMUTABLE.issuperset(map(type, data)) and any(map(holds_tensor, data))
    return isinstance(data, _TENSOR_LIKE)


def frozen_setting(value: Any, name: str, op: Op) -> Any:
    """A keyword argument as it is now, whatever happens to it before the backward pass."""
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if (kind is tuple or kind is list) and IMMUTABLE.issuperset(map(type, value)):
        return kind(value)
    if isinstance(value, tuple | list):
        return same_kind(value, [frozen_setting(item, name, op) for item in value])
    if isinstance(value, Tensor):
        if is_tracked(value):
            raise TypeError(
                f"{op.name} takes {name}= as a setting, which gets no gradient. Pass .detach() of "
                "it, or write an @tg.op that takes it as a positional argument with a rule."
            )
        return value.numpy()
    if isinstance(value, np.ndarray):
        return snapshot(value)
    if op.is_built_in and is_sparse(value):
        return value  # matmul has taken a snapshot, if there is to be a backward pass
    if isinstance(value, dict):
        twin = copy.copy(value)
        twin.update({key: frozen_setting(item, name, op) for key, item in value.items()})
        return twin
    if _is_record(value):
        twin = copy.copy(value)
        vars(twin).update(frozen_setting(vars(value), name, op))
        return twin
    if is_table(value) or isinstance(value, MutableSequence | set):
        return copy.deepcopy(value)
    return twin_of(value, {}) if _copies_objects(op) else value
