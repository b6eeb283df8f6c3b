"""What `argnums=` means, wherever it is taken."""

import operator
from collections.abc import Sequence

import numpy as np

ArgNums = int | Sequence[int]


def positions(argnums: ArgNums, count: int) -> list[int]:
    """The chosen ones among `count` arguments, in the order given and counted from the front."""
    chosen = [operator.index(n) for n in np.atleast_1d(argnums)]
    if not all(-count <= n < count for n in chosen):
        raise TypeError(f"argnums={argnums}, but the call has {count} positional arguments.")
    chosen = [n % count for n in chosen]
    if len(set(chosen)) < len(chosen):
        raise ValueError(f"argnums={argnums} names one argument twice.")
    return chosen
