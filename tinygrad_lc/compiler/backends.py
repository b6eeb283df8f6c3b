"""The two ways to run a program: as machine code, or as NumPy calls."""

import importlib.util
from dataclasses import replace

from tinygrad_lc._extras import needs_extra
from tinygrad_lc.compiler.program import Program, Repeat, substituted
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


def prepared(program: Program, backend: str, is_body: bool = False) -> Program:
    """The program that the runner should write out."""
    program = tune(program) if backend == "numpy" else folded(program)
    if not is_body:  # a loop never writes to its carries, and copies its ys
        program = with_own_results(program)
    if backend == "native":
        from tinygrad_lc.compiler.native.kernels import with_kernels

        program = with_kernels(program)
    loops = {
        term: term.like(replace(repeat, body=prepared(repeat.body, backend, True)), term.args)
        for term in program
        if type(repeat := term.function) is Repeat
    }
    return substituted(program, loops) if loops else program
