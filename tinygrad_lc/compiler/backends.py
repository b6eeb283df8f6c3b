"""The two ways to run a program: as machine code, or as NumPy calls."""

import importlib.util

from tinygrad_lc._extras import needs_extra
from tinygrad_lc.compiler.program import Program
from tinygrad_lc.compiler.simplify import with_own_results
from tinygrad_lc.compiler.tune import folded, tune


def has_native() -> bool:
    return importlib.util.find_spec("llvmlite") is not None


def chosen_backend(wanted: str | None) -> str:
    if wanted not in (None, "native", "numpy"):
        raise ValueError(f"backend must be 'native', 'numpy' or None, not {wanted!r}.")
    if wanted == "native":
        with needs_extra("fast", "The native back end"):
            importlib.import_module("llvmlite")
    return wanted or ("native" if has_native() else "numpy")


def prepared(program: Program, backend: str) -> Program:
    """The program that the runner should write out."""
    if backend == "numpy":
        return with_own_results(tune(program))
    from tinygrad_lc.compiler.native.kernels import with_kernels

    return with_kernels(with_own_results(folded(program)))
