"""What `argnums=` means, wherever it is taken."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinygrad_lc.arrays.advice import refuse_keywords
from tinygrad_lc.trees import leaves

ArgNums = int | Sequence[int]


def check_call(transform: str, f: Any, argnums: Any, unknown: dict[str, Any]) -> None:
    """Refuse PyTorch's `grad(loss, x)` and `jacobian(f, x)`."""
    if not callable(f):
        raise TypeError(
            f"tg.{transform} takes a function, not a {type(f).__name__}: write "
            f"tg.{transform}(f)(x). For a loss that is already computed, call loss.backward() and "
            "read x.grad."
        )
    if not all(isinstance(n, int | np.integer) for n in leaves(argnums)) and not (
        isinstance(argnums, range) or (type(argnums) is np.ndarray and argnums.dtype.kind == "i")
    ):
        raise TypeError(
            f"The second argument of tg.{transform} is argnums, a position. To give the point, "
            f"write tg.{transform}(f)(x)."
        )
    refuse_keywords(f"tg.{transform}()", unknown)


def positions(argnums: ArgNums, count: int) -> list[int]:
    """The chosen ones among `count` arguments, in the order given and counted from the front."""
    chosen = [operator.index(n) for n in np.atleast_1d(argnums)]
    if not all(-count <= n < count for n in chosen):
        raise TypeError(f"argnums={argnums}, but the call has {count} positional arguments.")
    chosen = [n % count for n in chosen]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"argnums={argnums} names one argument twice.")
    return chosen
