"""Checks on the settings and saved state that users pass in."""

import numbers
from collections.abc import Collection, Mapping
from math import inf
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tinygrad_lc.arrays.standins import holds
from tinygrad_lc.engine.tensor import value_of


def whole(name: str, value: Any, least: int = 1, *, floats: bool = False) -> int:
    """With `floats`, one such as 1e3 counts too."""
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if floats and isinstance(value, numbers.Real):
        is_whole = float(value).is_integer()
    if not is_whole or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def number(name: str, value: Any, least: float = 0, most: float = inf) -> float:
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    # Only comparisons and a product, since float() and isfinite() would not compile.
    is_real = isinstance(value, numbers.Real)
    if not (is_real and holds((least <= value) & (value <= most) & (abs(value) < inf))):
        bounds = f"at least {least}" if most == inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a finite number, {bounds}, not {value!r}.")
    return 1.0 * value


def pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    """A size along the height and the width, from one number or two."""
    sizes = value if isinstance(value, tuple | list) else (value, value)
    if len(sizes) != 2:
        raise ValueError(f"{name} must be one number or (height, width), not {value!r}.")
    return whole(name, sizes[0], least), whole(name, sizes[1], least)


def working_dtype(dtype: np.dtype) -> np.dtype:
    """float32 if that holds the dtype exactly, as it does uint8 and float16, and else a wider."""
    return np.promote_types(dtype, np.float32)


def check_keys(state: Any, expected: Collection[Any], owner: str, optional: Any = ()) -> None:
    """Refuse a saved state that lacks an expected key, or has one that is not even optional."""
    if not isinstance(state, Mapping):
        raise TypeError(
            f"{owner} loads a dict from state_dict(), not {type(state).__name__}. To read a "
            "file, pass tg.load(path)."
        )
    missing = [key for key in expected if key not in state]
    unexpected = [key for key in state if key not in expected and key not in optional]
    if missing or unexpected:
        raise ValueError(
            f"This state does not fit {owner}. Missing: {_some(missing)}. Unexpected: "
            f"{_some(unexpected)}. Load it into an object built like the one that was saved."
        )


def _some(keys: list[Any]) -> str:
    more = f" and {len(keys) - 8} more" if len(keys) > 8 else ""
    return ", ".join(map(repr, keys[:8])) + more or "nothing"


def saved_array(
    name: str, saved: Any, shape: tuple[int, ...], dtype: DTypeLike | None
) -> np.ndarray:
    """A copy of a saved array, which must have this shape and fit this dtype."""
    given = np.asarray(value_of(saved))
    if given.dtype.kind not in "fiub":
        raise ValueError(f"The saved {name} holds {given.dtype}, not real numbers.")
    if given.shape != shape:
        transposed = given.ndim == 2 and given.shape[::-1] == shape
        hint = " (Linear.weight is (in, out), the transpose of PyTorch's)" if transposed else ""
        raise ValueError(
            f"The saved {name} has shape {given.shape}, but needs shape {shape}{hint}. Load it "
            "into an object built like the one that was saved."
        )
    with np.errstate(all="ignore"):
        array = np.array(given, dtype, order="C")
    kept = np.isfinite(array) == np.isfinite(given) if array.dtype.kind == "f" else array == given
    if not kept.all():
        raise ValueError(
            f"The saved {name} has values that {array.dtype} cannot hold. Use {given.dtype} here."
        )
    return array
