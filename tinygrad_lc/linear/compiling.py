"""One function, run as machine code where that is wanted and possible, and otherwise eagerly."""

from collections.abc import Callable
from typing import Any

from tinygrad_lc.compiler import Compiled, CompileError, backends


def fastest(compiled: Compiled, wanted: bool) -> Callable[..., Any]:
    """What one training run should call.

    The two ways round differently. So that a run can be repeated or resumed to the bit, `wanted`
    must not depend on the clock, on the length of the run, or on what has been compiled before.
    """
    is_compiling = wanted and backends.has_native()

    def call(*args: Any) -> Any:
        nonlocal is_compiling
        if is_compiling:
            try:
                return compiled(*args)
            except CompileError:  # a user's loss, which the attempt has left as it was
                is_compiling = False
        return compiled.__wrapped__(*args)

    return call
