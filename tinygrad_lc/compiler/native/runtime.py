"""The code that runs a kernel's table when Python calls it, and the steps that deal with Python.

A table is 64-bit words: the bytes that a call needs, where in them the scratch space starts, the
number of results, a Python function to call if the arguments do not fit, and then the steps. Each
step is its function, its length and its operands. A step returns 0 to go on, 1 if the call
deviates from the trace, 2 if an argument does not fit, or 3 with a Python error.
"""

import ctypes
import re
from collections.abc import Callable
from functools import cache
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from tinygrad_lc.compiler.native import machine
from tinygrad_lc.compiler.native.machine import HEADER, numpy_function, python_function
from tinygrad_lc.compiler.program import Deviation

# A call's slots hold pointers. The first stays null, so that an offset from it is an address.
ABSOLUTE, SCRATCH, ARGUMENTS, RESULTS, THREAD, FIRST_FREE = range(6)

DTYPE = HEADER + 8  # where a dtype keeps its kind, its byte order and its number, in one word
METH_FASTCALL = 0x80

_SHORT_FORMS = {
    r"word (\d+)": r"entry %operands \2",
    r"pointer (\d+)": r"getelementptr ptr, ptr %operands, i64 \2;load ptr",
    r"entry (\S+) (\S+)": r"getelementptr i64, ptr \2, i64 \3;load i64",
    r"slot (\S+)": r"getelementptr ptr, ptr %slots, i64 \2",
}


class _Method(ctypes.Structure):
    """CPython's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _engine() -> Any:
    text = resources.files(__package__).joinpath("runtime.ll.in").read_text("utf-8")
    for short, long in _SHORT_FORMS.items():
        text = re.sub(rf"^  (%\w+) = {short}$", rf"  \1 = {long}", text, flags=re.M)
    text = re.sub(r"(%\w+) = (.*);(load \w+)$", r"\1.at = \2\n\1 = \3, ptr \1.at", text, flags=re.M)
    addresses = {
        **{name: python_function(name) for name in re.findall(r"\$(Py(?!Array|UFunc)\w+)", text)},
        "PyArray_Scalar": numpy_function("_ARRAY_API", 60),
        "PyArray_NewFromDescr": numpy_function("_ARRAY_API", 94),
        "PyUFunc_getfperr": numpy_function("_UFUNC_API", 28),
        "ndarray": id(np.ndarray),
        "Deviation": id(Deviation),
    }
    pointers = {name: f"inttoptr (i64 {address} to ptr)" for name, address in addresses.items()}
    slots = {"SCRATCH": SCRATCH, "ARGUMENTS": ARGUMENTS, "RESULTS": RESULTS, "THREAD": THREAD}
    return machine.compiled(
        Template(text).substitute(pointers, **slots, HEADER=HEADER, DTYPE=DTYPE)
    )


@cache
def step(name: str) -> int:
    return _engine().get_function_address(name)


@cache
def _method() -> _Method:
    return _Method(b"kernel", step("run"), METH_FASTCALL, None)


def dtype_word(dtype: np.dtype) -> int:
    return ctypes.c_int64.from_address(id(dtype) + DTYPE).value


class _Address(int):
    """The address of a table, which keeps alive all that the table points to."""

    kept: Any


def function_of(words: list[int], kept: Any) -> Callable[..., tuple[Any, ...]]:
    """A built-in function that runs a table. A call through ctypes would outlast a small kernel."""
    table = np.array(words, np.int64)
    address = _Address(table.ctypes.data)
    address.kept = table, kept
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return make(python_function("PyCFunction_NewEx"))(ctypes.byref(_method()), address, None)
